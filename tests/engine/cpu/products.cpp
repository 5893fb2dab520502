// Prints the error of a product in each format. It needs no torch, so an emulator can run it.
#include <cstdio>
#include <cstdlib>

#include "matrix.h"

KERNEL use_openmp(void*, void*);
KERNEL packed_bytes(Index, Index, Index, Index*);
KERNEL pack(const Matrix&, const Matrix&, Index);
KERNEL product(const Matrix&, const Matrix&, const Matrix*, const Matrix&, const Matrix&, Index);

void run_alone(void (*work)(void*), void* data, unsigned, unsigned) { work(data); }
int one() { return 1; }

Matrix random_matrix(Index rows, Index columns) {
  float* numbers = new float[rows * columns];
  std::generate_n(numbers, rows * columns, [] { return drand48() - 0.5; });
  return {(char*)numbers, rows, columns, columns, 1, FLOAT32};
}

int main() {
  use_openmp((void*)run_alone, (void*)one);
  Matrix a = random_matrix(23, 701), b = random_matrix(37, 701), out = random_matrix(23, 37);
  for (Index bits : {32, 16, 8}) {
    Index size;
    packed_bytes(b.rows, b.columns, bits, &size);
    Matrix packed{new char[size], 1, size, 0, 1, UINT8};
    if (pack(b, packed, bits) || product(a, packed, nullptr, out, random_matrix(1, 1 << 20), bits)) return 1;
    double errors = 0, squares = 0;
    for (Index row = 0; row < out.rows; row++) {
      for (Index column = 0; column < out.columns; column++) {
        double sum = 0;
        for (Index k = 0; k < a.columns; k++) sum += *a.at(row, k) * *b.at(column, k);
        errors += std::pow(*out.at(row, column) - sum, 2);
        squares += sum * sum;
      }
    }
    printf("%g\n", std::sqrt(errors / squares));
  }
}
