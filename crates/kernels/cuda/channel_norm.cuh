// Normalising each column over segments of rows, fused with a residual and an activation. Sums take
// two stages: a block has a slab of one segment's rows, and then a thread adds a column's slabs in order.
#pragma once
#include "activation.cuh"
#include "sums.cuh"

// These agree with `ChannelActivation` in src/descriptors.rs.
enum ChannelActivation : unsigned { THEN_NOTHING = 0, THEN_GELU = 1, THEN_PRELU = 2 };

// The twin of `ChannelNormArgument` in src/gpu/arguments.rs. The residual, the bias and the slopes may be null.
struct ChannelNorm {
  const Real *values, *residual;
  const float *means, *variances, *weight, *bias, *slopes;
  unsigned rows, segment_rows, width, activation;
  float epsilon;
};

// A thread's part of its block's slab. The block is teams of `team` threads, and a team has a row at a time.
struct Slab {
  unsigned segment, first_column, column, step;
  size_t first_row, end;
};

DEVICE Slab own_slab(unsigned segment_rows, unsigned slabs, unsigned team) {
  const unsigned segment = blockIdx.x / slabs, teams = BLOCK_THREADS / team, first_column = blockIdx.y * team * GROUP;
  const size_t start = size_t(segment) * segment_rows;
  return {segment, first_column, first_column + threadIdx.x % team * GROUP, slabs * teams,
          start + blockIdx.x % slabs * teams + threadIdx.x / team, start + segment_rows};
}

// Sums and squares about the segment's first row, so that a large mean costs no precision.
KERNEL moment_partials(const Real* values, float* partials, unsigned segment_rows, unsigned width, unsigned slabs,
                       unsigned team) {
  const Slab slab = own_slab(segment_rows, slabs, team);
  Group sums = {}, squares = {};
  if (slab.column < width) {
    Spot spot = {slab.first_row, slab.column, width};
    const Group pivot = spot.read_row(values, slab.end - segment_rows);
    for (; spot.row < slab.end; spot.row += slab.step) {
      const Group row = spot.read(values);
      FOR_GROUP(i) {
        sums[i] += row[i] - pivot[i];
        squares[i] += (row[i] - pivot[i]) * (row[i] - pivot[i]);
      }
    }
  }
  float* partial = partials + size_t(blockIdx.x) * 2 * width;
  store_partial(sums, team, partial, slab.first_column, width);
  store_partial(squares, team, partial + width, slab.first_column, width);
}

DEVICE float sum_of_slabs(const float* partials, size_t segment, unsigned column, unsigned width, unsigned slabs) {
  float sum = 0;
#pragma unroll 8
  for (unsigned slab = 0; slab < slabs; ++slab) sum += partials[(segment * slabs + slab) * width + column];
  return sum;
}

// With `is_length`, the mean is 0 and the variance is the column's sum of squares.
KERNEL finish_moments(const Real* values, const float* partials, float* means, float* variances, unsigned segments,
                      unsigned segment_rows, unsigned width, unsigned slabs, unsigned is_length) {
  const size_t index = size_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x, segment = index / width;
  const unsigned column = index % width;
  if (segment >= segments) return;
  const float shift = sum_of_slabs(partials, segment, column, 2 * width, slabs) / segment_rows;
  const float spread = sum_of_slabs(partials, segment, width + column, 2 * width, slabs) / segment_rows - shift * shift;
  const float mean = static_cast<float>(values[segment * segment_rows * width + column]) + shift;
  const float variance = spread < 0 ? 0.f : spread;
  means[index] = is_length ? 0.f : mean;
  variances[index] = is_length ? segment_rows * (variance + mean * mean) : variance;
}

KERNEL sum_slabs(const float* partials, float* totals, unsigned segments, unsigned width, unsigned slabs) {
  const size_t index = size_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
  if (index / width < segments) totals[index] = sum_of_slabs(partials, index / width, index % width, width, slabs);
}

// A segment's moments and the weight, in a thread's columns.
struct Columns {
  Group means, scales, weight;

  __device__ Columns(const ChannelNorm& norm, const Spot& spot, size_t segment)
      : means(spot.read_row(norm.means, segment)), scales(spot.read_row(norm.variances, segment)),
        weight(spot.read_vector(norm.weight)) {
    // Beyond the row's end there is no variance, and there may be no epsilon.
    FOR_GROUP(i) scales[i] = spot.column + i < spot.width ? rsqrtf(scales[i] + norm.epsilon) : 0.f;
  }

  __device__ Group standardize(Group values) const {
    FOR_GROUP(i) values[i] = (values[i] - means[i]) * scales[i];
    return values;
  }

  __device__ Group before_activation(const ChannelNorm& norm, const Spot& spot, Group standard) const {
    FOR_GROUP(i) standard[i] *= weight[i];
    if (norm.bias) standard = standard + spot.read_vector(norm.bias);
    return norm.residual ? standard + spot.read(norm.residual) : standard;
  }
};

// The value and the slope at x.
DEVICE float2 activate_channel(unsigned activation, float x, float negative_slope) {
  if (activation == THEN_GELU) return evaluate(GELU, x);
  const float slope = activation == THEN_PRELU && !(x > 0) ? negative_slope : 1.f;
  return {x * slope, slope};
}

KERNEL channel_norm(const ChannelNorm norm, Real* output) {
  const Spot spot = own_spot(norm.width);
  if (spot.row >= norm.rows) return;
  const Columns columns(norm, spot, unsigned(spot.row) / norm.segment_rows);
  const Group slopes = norm.slopes ? spot.read_vector(norm.slopes) : Group{};
  Group values = columns.before_activation(norm, spot, columns.standardize(spot.read(norm.values)));
  FOR_GROUP(i) values[i] = activate_channel(norm.activation, values[i], slopes[i]).x;
  spot.write(output, values);
}

// Takes `gradient` back through the activation. The partials are those of the bias, the weight and the slopes.
KERNEL channel_norm_partials(const ChannelNorm norm, Real* gradient, float* partials, unsigned slabs, unsigned team) {
  const Slab slab = own_slab(norm.segment_rows, slabs, team);
  Group of_bias = {}, of_weight = {}, of_slopes = {};
  if (slab.column < norm.width) {
    Spot spot = {slab.first_row, slab.column, norm.width};
    const Columns columns(norm, spot, slab.segment);
    const Group slopes = norm.slopes ? spot.read_vector(norm.slopes) : Group{};
    for (; spot.row < slab.end; spot.row += slab.step) {
      const Group standard = columns.standardize(spot.read(norm.values));
      const Group x = columns.before_activation(norm, spot, standard);
      Group passed = spot.read(gradient);
      FOR_GROUP(i) {
        of_slopes[i] += passed[i] * fminf(x[i], 0.f);
        passed[i] *= activate_channel(norm.activation, x[i], slopes[i]).y;
        of_bias[i] += passed[i];
        of_weight[i] += passed[i] * standard[i];
      }
      spot.write(gradient, passed);
    }
  }
  float* partial = partials + size_t(blockIdx.x) * 3 * norm.width;
  store_partial(of_bias, team, partial, slab.first_column, norm.width);
  store_partial(of_weight, team, partial + norm.width, slab.first_column, norm.width);
  store_partial(of_slopes, team, partial + 2 * norm.width, slab.first_column, norm.width);
}

// Then through the norm, in place unless there is an `output`.
KERNEL channel_norm_backward(const ChannelNorm norm, const float* totals, Real* gradient, Real* output, float shift_share,
                             float projection_share) {
  const Spot spot = own_spot(norm.width);
  if (spot.row >= norm.rows) return;
  const size_t segment = unsigned(spot.row) / norm.segment_rows;
  const Columns columns(norm, spot, segment);
  const Group standard = columns.standardize(spot.read(norm.values));
  const Group shifts = spot.read_row(totals, 3 * segment), projections = spot.read_row(totals, 3 * segment + 1);
  Group passed = spot.read(gradient);
  FOR_GROUP(i) {
    const float redundant = shifts[i] * shift_share + standard[i] * projections[i] * projection_share;
    passed[i] = (passed[i] - redundant) * columns.scales[i] * columns.weight[i];
  }
  spot.write(output ? output : gradient, passed);
}
