// Copies between the rows of a matrix and the tokens' records in a cache, which may lie anywhere.
#include "layers.h"
#include "threads.h"

namespace {

template <class Copy>
const char* for_each_record(const Matrix& states, const Matrix& addresses, Index offset, const Copy& copy) {
  REQUIRE(states.is_real() && addresses.is(INT64, 1, states.rows));
  for_each_row(states.rows, 4 * states.columns, [&](Index row) {  // Each may touch a new page.
    if (char* record = (char*)*addresses.at<Index>(0, row)) copy(states.row(row).data, record + offset, states.row_bytes());
  });
  return nullptr;
}

}  // namespace

// For the KV cache. `places` has each token's address and, as in `Run`, its spread.
KERNEL write_cache(const Matrix& states, const Matrix& places, Index offset, Index size) {
  REQUIRE(states.is(FLOAT32, states.rows, states.columns) && places.is(INT64, states.rows, 2));
  REQUIRE(size > 0 && states.columns % size == 0);
  for_each_row(states.rows, 8 * states.columns, [&](Index row) {
    const Index* place = places.at<Index>(row);
    for (Index at = 0; at < states.columns; at += size) {
      memcpy((char*)place[0] + (offset + 4 * at) * place[1], states.at(row, at), 4 * size);
    }
  });
  return nullptr;
}

// For the activation cache. Each row goes to its address, moved on by `offset` bytes.
// One whose address is 0 is left out.
KERNEL write_records(const Matrix& states, const Matrix& addresses, Index offset) {
  return for_each_record(states, addresses, offset, [](char* row, char* record, Index bytes) { memcpy(record, row, bytes); });
}

KERNEL read_records(const Matrix& states, const Matrix& addresses, Index offset) {
  return for_each_record(states, addresses, offset, [](char* row, char* record, Index bytes) { memcpy(row, record, bytes); });
}
