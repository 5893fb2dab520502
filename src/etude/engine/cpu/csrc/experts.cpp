// Products with an expert's matrix as it lies on the disk: in bfloat16, or in groups of 4 bits as
// streaming/rounding.py lays them out.
#include "matrix.h"
#include "threads.h"

namespace {

constexpr Index GROUP = 64, GROUP_BYTES = 36;
constexpr Index TASK_OUTPUTS = 64;

// Of a fixed width, since the layout on the disk must not depend on the CPU.
typedef float Eight __attribute__((vector_size(32)));
typedef int32_t EightInts __attribute__((vector_size(32)));
typedef uint32_t EightWords __attribute__((vector_size(32)));
typedef uint16_t EightHalves __attribute__((vector_size(16)));

struct Bfloat16 {
  static constexpr Index BYTES = 2 * GROUP;
  const char* group;

  INLINE void get(Index part, Eight& to) const {
    EightHalves halves = load<EightHalves>(group + 16 * part);
    EightWords words = {halves[0], halves[1], halves[2], halves[3], halves[4], halves[5], halves[6], halves[7]};
    to = (Eight)(words << 16);
  }
};

struct FourBits {
  static constexpr Index BYTES = GROUP_BYTES;
  EightWords words;
  float scale, minimum;

  INLINE FourBits(const char* group) {
    memcpy(&words, group, 32);
    uint32_t ends = load<uint32_t>(group + 32), low = ends << 16, high = ends & 0xffff0000;
    scale = load<float>(&low);
    minimum = load<float>(&high);
  }

  INLINE void get(Index part, Eight& to) const {
    to = __builtin_convertvector((EightInts)(words >> (4 * part) & 15), Eight) * scale + minimum;
  }
};

// One output for ROWS inputs. Even and odd parts are summed apart, so that no sum waits for another.
template <class Format, Index ROWS>
INLINE void dot(const Matrix& a, Index first, const char* weights, const Matrix& out, Index column) {
  Eight sums[ROWS][2] = {};
  for (Index at = 0; at < a.columns; at += GROUP, weights += Format::BYTES) {
    __builtin_prefetch(weights + 2048);
    __builtin_prefetch(weights + 2048 + 64);
    Format group{weights};
    UNROLL for (Index part = 0; part < 8; part++) {
      Eight weight, input;
      group.get(part, weight);
      UNROLL for (Index row = 0; row < ROWS; row++) {
        memcpy(&input, (const float*)a.data + (first + row) * a.row_stride + at + 8 * part, sizeof input);
        sums[row][part % 2] += weight * input;
      }
    }
  }
  UNROLL for (Index row = 0; row < ROWS; row++) {
    Eight s = sums[row][0] + sums[row][1];
    *out.at(first + row, column) = ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
  }
}

template <class Format>
void multiply(const Matrix& a, const Matrix& weight, const Matrix& out) {
  parallel_for(divide_up(weight.rows, TASK_OUTPUTS), [&](Index task) {
    for (Index column = task * TASK_OUTPUTS; column < min(weight.rows, (task + 1) * TASK_OUTPUTS); column++) {
      const char* weights = weight.data + column * a.columns / GROUP * Format::BYTES;
      Index row = 0;
      for (; row + 4 <= a.rows; row += 4) dot<Format, 4>(a, row, weights, out, column);
      for (; row + 2 <= a.rows; row += 2) dot<Format, 2>(a, row, weights, out, column);
      if (row < a.rows) dot<Format, 1>(a, row, weights, out, column);
    }
  });
}

template <class Format>
void widen(const Matrix& weight, const Matrix& out) {
  for_each_row(out.rows, out.columns, [&](Index row) {
    for (Index at = 0; at < out.columns; at += GROUP) {
      Format group{weight.data + (row * out.columns + at) / GROUP * Format::BYTES};
      float* to = out.at(row, at);
      UNROLL for (Index part = 0; part < 8; part++) {
        Eight weights;
        group.get(part, weights);
        memcpy(to + 8 * part, &weights, sizeof weights);
      }
    }
  });
}

const char* check(const Matrix& weight, Index outputs, Index inputs) {
  REQUIRE(inputs % GROUP == 0 && weight.row_stride == weight.columns);
  REQUIRE(weight.is(BFLOAT16, outputs, inputs) || weight.is(UINT8, outputs, inputs / GROUP * GROUP_BYTES));
  return nullptr;
}

}  // namespace

// out = a @ weight.T, for few rows.
KERNEL expert_product(const Matrix& a, const Matrix& weight, const Matrix& out) {
  REQUIRE(a.is(FLOAT32, a.rows, a.columns) && out.is(FLOAT32, a.rows, out.columns));
  if (const char* broken = check(weight, out.columns, a.columns)) return broken;
  weight.dtype == UINT8 ? multiply<FourBits>(a, weight, out) : multiply<Bfloat16>(a, weight, out);
  return nullptr;
}

KERNEL widen_expert(const Matrix& weight, const Matrix& out) {
  REQUIRE(out.is(FLOAT32, out.rows, out.columns));
  if (const char* broken = check(weight, out.rows, out.columns)) return broken;
  weight.dtype == UINT8 ? widen<FourBits>(weight, out) : widen<Bfloat16>(weight, out);
  return nullptr;
}
