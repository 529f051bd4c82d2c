// Fused bias, activation and dropout: element-wise, eight elements to a thread.
#pragma once
#include "mask.cuh"
#include "sums.cuh"

// These agree with `Activation` in src/descriptors.rs.
enum Activation : unsigned { RELU = 0, GELU = 1, GELU_TANH = 2, SILU = 3 };

// The activation's value and slope at x.
DEVICE float2 evaluate(unsigned activation, float x) {
  if (activation == RELU) return x <= 0 ? float2{0.f, 0.f} : float2{x, 1.f};
  if (activation == GELU) {
    const float cdf = 0.5f * (1 + erff(x * 0.70710678f));
    return {x * cdf, cdf + x * 0.39894228f * expf(-0.5f * x * x)};
  }
  if (activation == SILU) {
    const float gate = 1 / (1 + expf(-x));
    return {x * gate, gate + x * gate * (1 - gate)};
  }
  constexpr float ROOT_2_OVER_PI = 0.79788456f, CUBIC = 0.044715f;
  const float gate = 0.5f * (1 + tanhf(ROOT_2_OVER_PI * x * (1 + CUBIC * x * x)));
  return {x * gate, gate + 2 * x * gate * (1 - gate) * ROOT_2_OVER_PI * (1 + 3 * CUBIC * x * x)};
}

// For a GEMM that has no epilogue to do it.
KERNEL add_bias(Real* values, const Real* bias, unsigned rows, unsigned width, unsigned stride) {
  const Spot spot = own_spot(width);
  values = spot.strided(values, stride);
  if (spot.row < rows) spot.write(values, spot.read(values) + spot.read_row(bias, 0));
}

// Without an output, the result replaces the input.
KERNEL activate(Real* input, const float* bias, Real* output, unsigned rows, unsigned width,
                unsigned activation, Mask mask) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  Group values = spot.read(input) + spot.read_vector(bias);
  FOR_GROUP(i) values[i] = evaluate(activation, values[i]).x;
  spot.write(output ? output : input, mask.apply(spot, values));
}

// `saved` is the input, except for relu. There it is the output, which is zero wherever the slope
// or the mask is, so the mask need not be drawn again.
KERNEL activate_backward(const Real* saved, const float* bias, Real* gradient, float* partials,
                         unsigned rows, unsigned width, unsigned activation, Mask mask) {
  const unsigned first_column = blockIdx.y * STRIP_COLUMNS;
  Group bias_sum = {};
  for (unsigned step = 0; step < WARP_ROWS; ++step) {
    const Spot spot = strip_spot(step, first_column, width);
    if (spot.row >= rows || spot.column >= width) break;
    Group values = spot.read(saved), passed = spot.read(gradient);
    if (activation == RELU) {
      passed = passed * mask.scale;
    } else {
      values = values + spot.read_vector(bias);
      passed = mask.apply(spot, passed);
    }
    FOR_GROUP(i) passed[i] *= evaluate(activation, values[i]).y;
    spot.write(gradient, passed);
    bias_sum = bias_sum + passed;
  }
  store_partial(bias_sum, WARP, partials + size_t(blockIdx.x) * width, first_column, width);
}
