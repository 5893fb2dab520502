// Vectors of the target's width, in the notation that GCC and Clang share. Only tile.h has intrinsics.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

using Index = int64_t;
using std::max;
using std::min;

#if defined(EMULATED_LANES)  // Tests run one target's shapes on another's instructions.
constexpr Index LANES = EMULATED_LANES;
#elif defined(__AVX512F__)
constexpr Index LANES = 16;
#elif defined(__AVX2__)
constexpr Index LANES = 8;
#else
constexpr Index LANES = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t HalfWords __attribute__((vector_size(2 * LANES)));
typedef float FourFloats __attribute__((vector_size(16)));

constexpr float MASKED = -1e30f;  // As in forward/attention.py.
constexpr float ROUNDER = 12582912.0f;  // Added to a small number, it leaves the nearest integer in the low bits.

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return divide_up(a, b) * b; }

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

INLINE Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

template <class Vector = Floats>
INLINE Vector load(const void* from) {
  Vector vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
INLINE void store(void* to, Vector vector) {
  memcpy(to, &vector, sizeof vector);
}

template <class Vector>
__attribute__((noinline, cold)) Vector load_tail(const void* from, Index count) {
  Vector vector{};
  if (count > 0) memcpy(&vector, from, count * sizeof vector[0]);
  return vector;
}

template <class Vector>
__attribute__((noinline, cold)) void store_tail(void* to, Vector vector, Index count) {
  if (count > 0) memcpy(to, &vector, count * sizeof vector[0]);
}

// `count` is how many numbers are left in the row. Lanes past them read as 0, and are not written.
template <class Vector = Floats>
INLINE Vector load(const void* from, Index count) {
  return count >= LANES ? load<Vector>(from) : load_tail<Vector>(from, count);
}

template <class Vector>
INLINE void store(void* to, Vector vector, Index count) {
  count >= LANES ? store(to, vector) : store_tail(to, vector, count);
}

INLINE float sum_of(Floats vector) {
  FourFloats parts[LANES / 4];
  memcpy(parts, &vector, sizeof vector);
  for (int part = 1; part < LANES / 4; part++) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

INLINE float max_of(Floats vector) {
  float top = vector[0];
  for (int lane = 1; lane < LANES; lane++) top = max(top, float(vector[lane]));
  return top;
}

// Within 3e-7 of the result. It is 0 below -80, so that no product with it is denormal.
INLINE Floats exponential(Floats x) {
  x = x > 88.0f ? splat(88.0f) : x;
  Floats shifted = x * 1.44269504f + ROUNDER;
  Floats whole = shifted - ROUNDER;
  Floats rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // log 2, in two parts.
  Floats series = rest * (1.0f / 720) + 1.0f / 120;
  series = series * rest + 1.0f / 24;
  series = series * rest + 1.0f / 6;
  series = series * rest + 0.5f;
  series = series * rest + 1.0f;
  series = series * rest + 1.0f;
  Floats power = (Floats)(((Words)shifted + 127) << 23);
  return x < -80.0f ? Floats{} : series * power;
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t FourInts __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, FourInts{__VA_ARGS__})
#endif

// Of 32-bit words. `rows` and `columns` are the source's, and multiples of 4.
inline void transpose(const float* from, Index from_stride, float* to, Index to_stride, Index rows, Index columns) {
  for (Index row = 0; row < rows; row += 4) {
    for (Index column = 0; column < columns; column += 4) {
      FourFloats in[4];
      UNROLL for (int i = 0; i < 4; i++) in[i] = load<FourFloats>(from + (row + i) * from_stride + column);
      FourFloats low_a = SHUFFLE(in[0], in[1], 0, 4, 1, 5), high_a = SHUFFLE(in[0], in[1], 2, 6, 3, 7);
      FourFloats low_b = SHUFFLE(in[2], in[3], 0, 4, 1, 5), high_b = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
      float* out = to + column * to_stride + row;
      store(out, SHUFFLE(low_a, low_b, 0, 1, 4, 5));
      store(out + to_stride, SHUFFLE(low_a, low_b, 2, 3, 6, 7));
      store(out + 2 * to_stride, SHUFFLE(high_a, high_b, 0, 1, 4, 5));
      store(out + 3 * to_stride, SHUFFLE(high_a, high_b, 2, 3, 6, 7));
    }
  }
}
