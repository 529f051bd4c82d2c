// Fused bias, dropout, residual and layer norm, with a two-pass mean and variance. A warp has a
// row, and a lane rereads only what it wrote.
#pragma once
#include "dropout.cuh"
#include "sums.cuh"

#define FOR_LANE_SPOTS(spot, row, width) \
  for (Spot spot = {row, lane() * GROUP, width}; spot.column < width; spot.column += WARP * GROUP)

// `values` becomes the sum. The branch (bias, residual) or the norm (the rest) may be null.
KERNEL add_norm(Real* values, const float* bias, const Real* residual, const float* norm_weight,
                const float* norm_bias, Real* output, float* moments, unsigned rows, unsigned width,
                float epsilon, Mask mask) {
  const size_t row = size_t(blockIdx.x) * BLOCK_WARPS + warp();
  if (row >= rows) return;
  float total = 0;
  FOR_LANE_SPOTS(spot, row, width) {
    Group sum = spot.read(values);
    if (residual) {
      sum = spot.read(residual) + mask.apply(spot, sum + spot.read_vector(bias));
      spot.write(values, sum);
    }
    // The mean is that of the stored values, which are what the backward pass sees.
    FOR_GROUP(i) total += static_cast<float>(static_cast<Real>(sum[i]));
  }
  if (!output) return;

  const float mean = warp_reduce(total, Sum()) / width;
  float squares = 0;
  FOR_LANE_SPOTS(spot, row, width) {
    const Group sum = spot.read(values);
    FOR_GROUP(i) if (spot.column + i < width) squares += (sum[i] - mean) * (sum[i] - mean);
  }
  const float scale = rsqrtf(warp_reduce(squares, Sum()) / width + epsilon);
  FOR_LANE_SPOTS(spot, row, width) {
    Group sum = spot.read(values);
    const Group weight = spot.read_vector(norm_weight);
    FOR_GROUP(i) sum[i] = (sum[i] - mean) * scale * weight[i];
    spot.write(output, sum + spot.read_vector(norm_bias));
  }
  if (lane() == 0) {
    moments[2 * row] = mean;
    moments[2 * row + 1] = scale;
  }
}

// `gradient` goes from the output's to the sum's. A strip's partials are those of the norm's
// weight, the norm's bias and the branch's bias.
KERNEL add_norm_backward(const Real* sum, const float* moments, const float* norm_weight,
                         const Real* bypass, Real* gradient, Real* branch, float* partials,
                         unsigned rows, unsigned width, Mask mask) {
  // How much of each row's gradient would only move its mean, or only change its deviation.
  float shift[WARP_ROWS] = {}, projection[WARP_ROWS] = {};
#pragma unroll
  for (unsigned step = 0; step < WARP_ROWS; ++step) {
    const size_t row = strip_spot(step, 0, width).row;
    if (!moments || row >= rows) continue;
    const float mean = moments[2 * row], scale = moments[2 * row + 1];
    FOR_LANE_SPOTS(spot, row, width) {
      const Group incoming = spot.read(gradient), values = spot.read(sum);
      const Group weight = spot.read_vector(norm_weight);
      FOR_GROUP(i) {
        shift[step] += incoming[i] * weight[i];
        projection[step] += incoming[i] * weight[i] * (values[i] - mean) * scale;
      }
    }
    shift[step] = warp_reduce(shift[step], Sum()) / width;
    projection[step] = warp_reduce(projection[step], Sum()) / width;
  }

  float* partial = partials + size_t(blockIdx.x) * 3 * width;
  for (unsigned first_column = 0; first_column < width; first_column += STRIP_COLUMNS) {
    Group weight_sum = {}, shift_sum = {}, bias_sum = {};
#pragma unroll
    for (unsigned step = 0; step < WARP_ROWS; ++step) {
      const Spot spot = strip_spot(step, first_column, width);
      if (spot.row >= rows || spot.column >= width) continue;
      Group passed = spot.read(gradient);
      if (moments) {
        const float mean = moments[2 * spot.row], scale = moments[2 * spot.row + 1];
        const Group values = spot.read(sum), weight = spot.read_vector(norm_weight);
        FOR_GROUP(i) {
          const float standard = (values[i] - mean) * scale;
          weight_sum[i] += passed[i] * standard;
          shift_sum[i] += passed[i];
          passed[i] = (passed[i] * weight[i] - shift[step] - standard * projection[step]) * scale;
        }
      }
      if (bypass) passed = passed + spot.read(bypass);
      spot.write(gradient, passed);
      if (branch) {
        passed = mask.apply(spot, passed);
        spot.write(branch, passed);
        bias_sum = bias_sum + passed;
      }
    }
    store_partial(weight_sum, partial, first_column, width);
    store_partial(shift_sum, partial + width, first_column, width);
    store_partial(bias_sum, partial + 2 * width, first_column, width);
  }
}
