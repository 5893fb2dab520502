// The inner loop of every product: a few rows by a few vectors, summed in registers.
//
// Both sides come as 32-bit words, which hold one float32 or two 16-bit integers. A word of the left
// side is broadcast, and multiplies a vector of words of the right side.
#pragma once

#include <type_traits>

#include "vector.h"

#if defined(EMULATED_LANES)
#define IN_REGISTER(vector)
#elif defined(__x86_64__)
#include <immintrin.h>
#define IN_REGISTER(vector) asm("" : "+v"(vector))  // Or the compiler regroups the sums, and spills them.
#else
#include <arm_neon.h>
#define IN_REGISTER(vector) asm("" : "+w"(vector))
#endif

constexpr Index TILE_ROWS = 6;
constexpr Index CACHE_LINE = 64;

typedef int16_t Pairs __attribute__((vector_size(4 * LANES)));
typedef int8_t BytePairs __attribute__((vector_size(2 * LANES)));

// So many bytes as a vector has lanes.
INLINE Ints widen_bytes(const uint8_t* bytes) {
#if defined(EMULATED_LANES) || !defined(__x86_64__)
  typedef uint8_t Bytes __attribute__((vector_size(LANES)));
  return __builtin_convertvector(load<Bytes>(bytes), Ints);
#elif defined(__AVX512F__)
  return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(bytes));
#else
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)bytes));
#endif
}

struct Float32 {
  using Vector = Floats;
  static constexpr Index PER_WORD = 1, WORD_BYTES = 4;
  static INLINE Floats left(const float* word) { return splat(*word); }
  static INLINE Floats right(const char* words) { return load(words); }
  static INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
};

struct Int16 {
  using Vector = Ints;
  static constexpr Index PER_WORD = 2, WORD_BYTES = 4;
  static INLINE Ints left(const float* word) { return Ints{} + *(const int32_t*)word; }
  static INLINE Ints right(const char* words) { return load<Ints>(words); }

  static INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
#if defined(EMULATED_LANES)
    auto low = [](Ints pairs) { return (Ints)((Words)pairs << 16) >> 16; };
    return sum + low(a) * low(b) + (a >> 16) * (b >> 16);
#elif defined(__AVX512VNNI__)
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#elif defined(__AVX512F__)
    return sum + (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sum + (Ints)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#endif
  }
};

// The right side has 8 bits a number, and is widened as it is read.
struct Int8 : Int16 {
  static constexpr Index WORD_BYTES = 2;

  static INLINE Ints right(const char* words) {
#if defined(EMULATED_LANES) || !defined(__x86_64__)
    return (Ints)__builtin_convertvector(load<BytePairs>(words), Pairs);
#elif defined(__AVX512F__)
    return (Ints)_mm512_cvtepi8_epi16(load<__m256i>(words));
#else
    return (Ints)_mm256_cvtepi8_epi16(load<__m128i>(words));
#endif
  }
};

template <class Format, Index ROWS, Index VECTORS>
struct Tile {
  typename Format::Vector sums[ROWS][VECTORS] = {};

  // One word of depth. The left side's rows lie `a_stride` words apart.
  INLINE void add(const float* a, Index a_stride, const char* b) {
    typename Format::Vector right[VECTORS];
    UNROLL for (Index v = 0; v < VECTORS; v++) {
      right[v] = Format::right(b + v * LANES * Format::WORD_BYTES);
      IN_REGISTER(right[v]);
    }
    UNROLL for (Index row = 0; row < ROWS; row++) {
      auto left = Format::left(a + row * a_stride);
      UNROLL for (Index v = 0; v < VECTORS; v++) {
        auto sum = Format::multiply_add(left, right[v], sums[row][v]);
        IN_REGISTER(sum);
        sums[row][v] = sum;
      }
    }
  }
};

// Calls `tile(first row, rows as a constant)` for tiles of even height.
template <class Function>
INLINE void for_each_tile(Index first, Index last, const Function& tile) {
  for (Index left = divide_up(last - first, TILE_ROWS); left > 0; left--) {
    Index rows = last - first >= 6 * TILE_ROWS ? TILE_ROWS : divide_up(last - first, left);
    switch (rows) {
      case 1: tile(first, std::integral_constant<Index, 1>()); break;
      case 2: tile(first, std::integral_constant<Index, 2>()); break;
      case 3: tile(first, std::integral_constant<Index, 3>()); break;
      case 4: tile(first, std::integral_constant<Index, 4>()); break;
      case 5: tile(first, std::integral_constant<Index, 5>()); break;
      default: tile(first, std::integral_constant<Index, 6>());
    }
    first += rows;
  }
}
