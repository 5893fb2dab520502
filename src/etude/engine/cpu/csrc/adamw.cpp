// The optimiser, in one pass over memory with its clipping and its copy of the weights.
#include "matrix.h"
#include "threads.h"

namespace {

constexpr float BETA1 = 0.9f, BETA2 = 0.999f, EPSILON = 1e-8f;

INLINE Floats square_root(Floats x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

}  // namespace

// Each of `sums` gets that of the squares of a part of `values`.
KERNEL sums_of_squares(const Matrix& values, const Matrix& sums) {
  Index size = values.columns, parts = sums.columns;
  REQUIRE(values.is(FLOAT32, 1, size) && sums.is(FLOAT32, 1, parts) && parts > 0);
  Index step = round_up(divide_up(size, parts), 2 * LANES);
  parallel_for(parts, [&](Index part) {
    const float* from = values.at(0);
    Floats even{}, odd{};
    for (Index at = part * step, last = min(size, at + step); at < last; at += 2 * LANES) {
      Floats a = load(from + at, last - at), b = load(from + at + LANES, last - at - LANES);
      even += a * a;
      odd += b * b;
    }
    *sums.at(0, part) = sum_of(even + odd);
  });
  return nullptr;
}

// The gradient counts `clip` times. `copy` gets the new weights, unless it is null.
KERNEL adamw(const Matrix& weight, const Matrix& gradient, const Matrix& mean, const Matrix& square, const Matrix* copy,
             double step, double lr, double decay, double clip) {
  Index size = weight.columns;
  REQUIRE(weight.is(FLOAT32, 1, size) && gradient.is(FLOAT32, 1, size) && (!copy || copy->is_real(1, size)));
  REQUIRE(mean.is(FLOAT32, 1, size) && square.is(FLOAT32, 1, size) && step >= 1);
  float kept = 1 - lr * decay, rate = lr / (1 - std::pow(0.9, step)), unbias = 1 / std::sqrt(1 - std::pow(0.999, step));
  parallel_for(divide_up(size, 2 * TASK_NUMBERS), [&](Index task) {
    Index first = task * 2 * TASK_NUMBERS, count = min(2 * TASK_NUMBERS, size - first);
    float *weights = weight.at(0, first), *means = mean.at(0, first), *squares = square.at(0, first);
    const float* gradients = gradient.at(0, first);
    for (Index at = 0; at < count; at += LANES) {
      Index left = count - at;
      Floats g = load(gradients + at, left) * float(clip);
      Floats m = load(means + at, left) * BETA1 + g * 0.1f;
      Floats v = load(squares + at, left) * BETA2 + g * g * 0.001f;
      Floats w = load(weights + at, left) * kept - rate * m / (square_root(v) * unbias + EPSILON);
      store(means + at, m, left);
      store(squares + at, v, left);
      store(weights + at, w, left);
      if (copy) copy->row(0).set(first + at, w);
    }
  });
  return nullptr;
}
