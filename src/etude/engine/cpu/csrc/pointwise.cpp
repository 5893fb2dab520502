// What a layer does between its products, in float32 or bfloat16. An output may be an input.
#include "matrix.h"
#include "threads.h"

namespace {

INLINE float inverse_rms(Row x, float epsilon) {
  Floats squares{};
  for (Index at = 0; at < x.size; at += LANES) squares += x.get(at) * x.get(at);
  return 1 / std::sqrt(sum_of(squares) / x.size + epsilon);
}

INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }

}  // namespace

// A row may hold several heads, each as wide as the weight.
KERNEL rms_norm(const Matrix& x, const Matrix& weight, const Matrix& out, double epsilon) {
  Index size = weight.columns;
  REQUIRE(x.is_real() && out.is_real(x.rows, x.columns) && weight.is_real(1, size) && size > 0 && x.columns % size == 0);
  for_each_row(x.rows, x.columns, [&](Index row) {
    for (Index start = 0; start < x.columns; start += size) {
      Row in = x.row(row).part(start, size), to = out.row(row).part(start, size), w = weight.row(0);
      float scale = inverse_rms(in, epsilon);
      for (Index at = 0; at < size; at += LANES) to.set(at, in.get(at) * scale * w.get(at));
    }
  });
  return nullptr;
}

// of_x = addend + the gradient in x. The rows of `of_weight` add up to the gradient in the weight.
KERNEL rms_norm_backward(const Matrix& gradient, const Matrix& x, const Matrix& weight, const Matrix* addend,
                         const Matrix& of_x, const Matrix& of_weight, double epsilon) {
  Index size = weight.columns, parts = of_weight.rows;
  REQUIRE(x.is_real() && weight.is_real(1, size) && size > 0 && x.columns % size == 0);
  REQUIRE(gradient.is_real(x.rows, x.columns) && of_x.is_real(x.rows, x.columns));
  REQUIRE((!addend || addend->is_real(x.rows, x.columns)) && of_weight.is(FLOAT32, parts, size) && parts > 0);
  parallel_for(parts, [&](Index part) {
    Row w = weight.row(0), of_w = of_weight.row(part);
    memset(of_w.data, 0, 4 * size);
    for (Index row = x.rows * part / parts; row < x.rows * (part + 1) / parts; row++) {
      for (Index start = 0; start < x.columns; start += size) {
        Row in = x.row(row).part(start, size), g = gradient.row(row).part(start, size);
        Row to = of_x.row(row).part(start, size), earlier = addend ? addend->row(row).part(start, size) : to;
        float scale = inverse_rms(in, epsilon);
        Floats along{};
        for (Index at = 0; at < size; at += LANES) {
          Floats product = g.get(at) * in.get(at) * scale;
          of_w.set(at, of_w.get(at) + product);
          along += product * w.get(at);
        }
        float shrink = sum_of(along) * scale / size;
        for (Index at = 0; at < size; at += LANES) {
          Floats own = (g.get(at) * w.get(at) - in.get(at) * shrink) * scale;
          to.set(at, addend ? earlier.get(at) + own : own);
        }
      }
    }
  });
  return nullptr;
}

// Rotates a row's first `heads` heads, each as wide as `cos`, and copies the rest of it.
KERNEL rotate(const Matrix& x, const Matrix& cos, const Matrix& sin, const Matrix& out, Index heads, double direction) {
  Index size = cos.columns, half = size / 2, rest = x.columns - heads * size;
  REQUIRE(x.is_real() && out.is_real(x.rows, x.columns) && cos.is_real(x.rows, size) && sin.is_real(x.rows, size));
  REQUIRE(size % 2 == 0 && heads >= 0 && rest >= 0);
  for_each_row(x.rows, x.columns, [&](Index row) {
    Row in = x.row(row), to = out.row(row), cosines = cos.row(row).part(0, half), sines = sin.row(row).part(0, half);
    for (Index start = 0; start < heads * size; start += size) {
      for (Index at = 0; at < half; at += LANES) {
        Floats a = in.part(start, half).get(at), b = in.part(start + half, half).get(at);
        Floats c = cosines.get(at), s = sines.get(at) * float(direction);
        to.part(start, half).set(at, a * c - b * s);
        to.part(start + half, half).set(at, b * c + a * s);
      }
    }
    for (Index at = heads * size; at < x.columns; at += LANES) to.set(at, in.get(at));
  });
  return nullptr;
}

// A row of `gate_up` has the gate's half and then the other.
KERNEL swiglu(const Matrix& gate_up, const Matrix& out) {
  Index size = out.columns;
  REQUIRE(out.is_real() && gate_up.is_real(out.rows, 2 * size));
  for_each_row(out.rows, 2 * size, [&](Index row) {
    Row gate = gate_up.row(row).part(0, size), up = gate_up.row(row).part(size, size), to = out.row(row);
    for (Index at = 0; at < size; at += LANES) {
      Floats g = gate.get(at);
      to.set(at, g * sigmoid(g) * up.get(at));
    }
  });
  return nullptr;
}

// Replaces `gate_up` by its gradient, and `gradient` by the forward pass's output, which was not kept.
KERNEL swiglu_backward(const Matrix& gradient, const Matrix& gate_up) {
  Index size = gradient.columns;
  REQUIRE(gradient.is_real() && gate_up.is_real(gradient.rows, 2 * size));
  for_each_row(gradient.rows, 2 * size, [&](Index row) {
    Row gate = gate_up.row(row).part(0, size), up = gate_up.row(row).part(size, size), of_out = gradient.row(row);
    for (Index at = 0; at < size; at += LANES) {
      Floats g = gate.get(at), u = up.get(at), d = of_out.get(at), share = sigmoid(g), silu = g * share;
      gate.set(at, d * u * (share + silu * (1.0f - share)));
      up.set(at, d * silu);
      of_out.set(at, silu * u);
    }
  });
  return nullptr;
}

// In place, by the approximation with tanh, since (1 + tanh(u)) / 2 = sigmoid(2u).
KERNEL gelu(const Matrix& x) {
  REQUIRE(x.is_real());
  for_each_row(x.rows, x.columns, [&](Index row) {
    Row values = x.row(row);
    for (Index at = 0; at < x.columns; at += LANES) {
      Floats v = values.get(at);
      values.set(at, v * sigmoid(1.59576912f * (v + 0.044715f * v * v * v)));
    }
  });
  return nullptr;
}
