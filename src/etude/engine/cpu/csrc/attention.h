// Attention on a prefix tree, for decoding, prefill and learning alike.
//
// Queries come in depth-first order, so those that see a run of keys are neighbours. A task takes a
// block of them with one key head. Each of its query heads is a lane of the vectors, so that keys
// are read as they lie, and the softmax needs no sums across lanes.
#pragma once

#include "matrix.h"
#include "tile.h"

constexpr Index BLOCK = 64;      // Lanes of a task.
constexpr Index CHUNK = 48;      // Keys that are scored at once.
constexpr Index MAX_SIZE = 256;  // Of a head.
constexpr Index WIDE = 2 * LANES;

// Consecutive keys. Queries `first` to `last` see those of them that are not after their own position.
//
// With a `spread` of 1, each token has a record with all its layers and heads. With more, each head
// of each layer has a strip with room for that many tokens, which is far quicker to read. With 0,
// the offset is the address of a `RoundedBlock` that has the keys' positions.
struct Run {
  Index offset, count, position, spread, first, last;
};

// As cache/rounded.py lays it out.
struct RoundedBlock {
  static constexpr Index TOKENS = 128;
  Index position, bits, unused[6];

  // `count` tokens from the position `first`, of the head that a record has at `field` bytes.
  void widen(Index field, Index size, Index first, Index count, float* to, Index to_stride) const {
    Index token_bytes = size * bits / 8;
    const float* minima = (const float*)((const char*)(this + 1) + field / (4 * size) * (8 * size + TOKENS * token_bytes));
    const uint8_t* codes = (const uint8_t*)(minima + 2 * size) + (first - position) * token_bytes;
    for (Index at = 0; at < count * token_bytes; at += CACHE_LINE) __builtin_prefetch(codes + count * token_bytes + at);
    auto pass = [&](Index byte, Index channel, auto code_in) {
      Floats minimum = load(minima + channel), scale = load(minima + size + channel);
      for (Index token = 0; token < count; token++) {
        Ints code = code_in(widen_bytes(codes + token * token_bytes + byte));
        store(to + token * to_stride + channel, __builtin_convertvector(code, Floats) * scale + minimum);
      }
    };
    for (Index byte = 0; byte < token_bytes; byte += LANES) {
      if (bits == 8) {
        pass(byte, byte, [](Ints both) { return both; });
      } else {
        pass(byte, byte, [](Ints both) { return both & 15; });
        pass(byte, byte + size / 2, [](Ints both) { return both >> 4; });
      }
    }
  }
};

struct Attention {
  Matrix query, output;  // [tokens, heads * size]
  Matrix totals;         // [tokens, heads]: the log-sum-exp of the scores.
  Matrix runs;           // [runs, 6]
  Matrix positions;      // Of the queries.
  Index keys, values;    // Addresses. With a run's offset, each gives its first float32.
  Index stride;          // In bytes, from one key to the next.
  Index key_heads, window;
  double scale;

  Index tokens() const { return query.rows; }
  Index size() const { return query.columns / totals.columns; }
  Index group() const { return totals.columns / key_heads; }
  Index blocks() const { return divide_up(tokens(), BLOCK / group()); }
  Index position(Index index) const { return *positions.at<Index>(0, index); }
  const Run& run(Index index) const { return *(const Run*)runs.at<Index>(index); }

  const char* check() const {
    REQUIRE(query.is_real() && output.is_real(tokens(), query.columns) && totals.is(FLOAT32, tokens(), totals.columns));
    REQUIRE(runs.is(INT64, runs.rows, 6) && positions.is(INT64, 1, tokens()) && window > 0 && window <= INT32_MAX / 2);
    REQUIRE(key_heads > 0 && totals.columns > 0 && totals.columns % key_heads == 0 && group() <= BLOCK);
    REQUIRE(query.columns % totals.columns == 0 && size() <= MAX_SIZE);
    return nullptr;
  }
};

struct Left {
  const float* data;
  Index row_stride, depth_stride;
};

// out (+)= a @ b, for `columns` in whole multiples of WIDE.
void multiply(Index rows, Index columns, Index depth, Left a, const float* b, Index b_stride, float* out,
              Index out_stride, bool adds);

// The queries of one task.
struct Block {
  const Attention& all;
  Index first, last, head, group, size, padded, lanes;
  alignas(64) int32_t index[BLOCK], position[BLOCK];

  Block(const Attention& all, Index number, Index head)
      : all(all), first(all.tokens() * number / all.blocks()), last(all.tokens() * (number + 1) / all.blocks()),
        head(head), group(all.group()), size(all.size()), padded(round_up(size, WIDE)), lanes((last - first) * group) {
    for (Index lane = 0; lane < BLOCK; lane++) {
      index[lane] = lane < lanes ? first + lane / group : -1;
      position[lane] = lane < lanes ? all.position(index[lane]) : 0;
    }
  }

  Index lane_of(Index query) const { return (query - first) * group; }
  Index head_of(Index lane) const { return head * group + lane % group; }
  Row part(const Matrix& states, Index lane) const { return states.row(index[lane]).part(head_of(lane) * size, size); }
  float& total(Index lane) const { return *all.totals.at(index[lane], head_of(lane)); }
  Index stride(const Run& run) const { return run.spread == 1 ? all.stride : run.spread ? 4 * size : 0; }
  const float* state(Index field, const Run& run, Index index) const {
    return (const float*)(run.offset + (field + 4 * head * size) * run.spread + index * stride(run));
  }
  const float* key(const Run& run, Index index) const { return state(all.keys, run, index); }
  const float* value(const Run& run, Index index) const { return state(all.values, run, index); }

  // For a run that is rounded: `count` of its keys or values, `padded` numbers apart.
  void widen(Index field, const Run& run, Index index, Index count, float* to) const {
    ((const RoundedBlock*)run.offset)->widen(field + 4 * head * size, size, run.position + index, count, to, padded);
  }

  void prefetch(const Run& run, Index index) const {
    for (Index at = 0; at < size; at += CACHE_LINE / 4) {
      __builtin_prefetch(key(run, index) + at);
      __builtin_prefetch(value(run, index) + at);
    }
  }

  // Into [lanes, padded], with zeros up to a multiple of WIDE lanes.
  void gather(const Matrix& states, float scale, float* to) const {
    for (Index lane = 0; lane < lanes; lane++) {
      Row from = part(states, lane);
      for (Index at = 0; at < padded; at += LANES) store(to + lane * padded + at, from.get(at) * scale);
    }
    memset(to + lanes * padded, 0, 4 * (round_up(lanes, WIDE) - lanes) * padded);
  }

  void to_lanes(const float* rows, float* to) const { transpose(rows, padded, to, BLOCK, round_up(lanes, WIDE), padded); }
  void to_rows(const float* in_lanes, float* to) const { transpose(in_lanes, BLOCK, to, padded, padded, round_up(lanes, 4)); }

  // The part of a run that any of these queries sees. Its count may be 0 or less.
  Run visible(Run run) const {
    run.first = max(run.first, first);
    run.last = min(run.last, last);
    Index lowest = INT32_MAX, highest = -1;
    for (Index query = run.first; query < run.last; query++) {
      lowest = min(lowest, all.position(query));
      highest = max(highest, all.position(query));
    }
    Index skipped = max<Index>(0, lowest - all.window + 1 - run.position);
    run.count = min(run.count, highest + 1 - run.position) - skipped;
    run.offset += skipped * stride(run);
    run.position += skipped;
    return run;
  }
};

// Keys from any runs, copied together with their values.
struct Chunk {
  Index count = 0, first_lane, last_lane;
  Run origins[CHUNK];
  alignas(64) float keys[CHUNK * MAX_SIZE], values[CHUNK * MAX_SIZE];

  Index width() const { return last_lane - first_lane; }

  template <class Function>
  void add(const Block& block, Run run, const Function& when_full) {
    constexpr Index AHEAD = 6;
    for (bool is_first = true; run.count > 0; run.count--, run.position++, run.offset += block.stride(run)) {
      if (count == 0) first_lane = BLOCK, last_lane = 0;
      first_lane = min(first_lane, block.lane_of(run.first) / WIDE * WIDE);
      last_lane = max(last_lane, round_up(block.lane_of(run.last), WIDE));
      if (run.spread) {
        if (run.count > AHEAD) block.prefetch(run, AHEAD);
        const float *key = block.key(run, 0), *value = block.value(run, 0);
        for (Index at = 0, size = block.size, start = count * block.padded; at < size; at += LANES) {
          store(keys + start + at, load(key + at, size - at));
          store(values + start + at, load(value + at, size - at));
        }
      } else if (is_first || count == 0) {
        Index fitting = min(run.count, CHUNK - count);
        block.widen(block.all.keys, run, 0, fitting, keys + count * block.padded);
        block.widen(block.all.values, run, 0, fitting, values + count * block.padded);
      }
      is_first = false;
      origins[count++] = run;
      if (count == CHUNK) flush(when_full);
    }
  }

  template <class Function>
  void flush(const Function& function) {
    if (count > 0) function();
    count = 0;
  }

  // Whether each of a vector of lanes sees a key.
  INLINE Ints is_seen(Index key, Ints index, Ints position, int32_t window) const {
    const Run& run = origins[key];
    Ints distance = position - int32_t(run.position);
    return (index >= int32_t(run.first)) & (index < int32_t(run.last)) & (distance >= 0) & (distance < window);
  }

  // out [keys, BLOCK] = states [keys, size] @ in_lanes [size, BLOCK]
  void score(const Block& block, const float* states, const float* in_lanes, float* out) const {
    multiply(count, width(), block.size, {states, block.padded, 1}, in_lanes + first_lane, BLOCK, out + first_lane, BLOCK, false);
  }

  // out [size, BLOCK] += states.T @ weights [keys, BLOCK]
  void mix(const Block& block, const float* states, const float* weights, float* out) const {
    multiply(block.size, width(), count, {states, 1, block.padded}, weights + first_lane, BLOCK, out + first_lane, BLOCK, true);
  }
};
