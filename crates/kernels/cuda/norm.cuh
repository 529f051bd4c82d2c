// Fused bias, dropout, residual and layer norm, with a two-pass mean and variance.
#pragma once
#include "mask.cuh"
#include "sums.cuh"

#define FOR_LANE_SPOTS(spot, row, width) \
  for (Spot spot = {row, lane() * GROUP, width}; spot.column < width; spot.column += WARP * GROUP)

// `values` becomes the sum. The branch (bias, residual) or the norm (the rest) may be null. A warp
// has a row, and a lane rereads only what it wrote.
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

// The rows that a team has in flight: 32 bytes of each matrix for a thread.
constexpr unsigned TEAM_ROWS = 32 / sizeof(Stored<Real>);

// How much of a row's gradient would only move its mean, and how much only change its deviation.
struct Redundant {
  float shift, projection;

  __device__ void add(const Group& incoming, const Group& weight, const Group& standard) {
    FOR_GROUP(i) {
      shift += incoming[i] * weight[i];
      projection += incoming[i] * weight[i] * standard[i];
    }
  }
};

DEVICE Group standardize(Group values, float2 moments) {
  FOR_GROUP(i) values[i] = (values[i] - moments.x) * moments.y;
  return values;
}

// Sums over each team of `team` adjacent threads. The whole block must call it.
DEVICE void team_sum(Redundant (&rows)[TEAM_ROWS], unsigned team) {
  __shared__ Redundant of_warps[BLOCK_WARPS][TEAM_ROWS];
  UNROLLED(r, TEAM_ROWS) rows[r] = {lanes_reduce(rows[r].shift, Sum(), 1, team), lanes_reduce(rows[r].projection, Sum(), 1, team)};
  if (team <= WARP) return;
  if (lane() == 0) UNROLLED(r, TEAM_ROWS) of_warps[warp()][r] = rows[r];
  __syncthreads();
  const unsigned warps = team / WARP, first = warp() & ~(warps - 1);
  UNROLLED(r, TEAM_ROWS) rows[r] = {};
  for (unsigned w = first; w < first + warps; ++w)
    UNROLLED(r, TEAM_ROWS) rows[r] = {rows[r].shift + of_warps[w][r].shift, rows[r].projection + of_warps[w][r].projection};
  __syncthreads();
}

// Turns the output's `gradient` into the sum's, in place unless there is an `output`. A block's
// partials are those of the norm's weight, the norm's bias and the branch's bias.
//
// A row lies in the registers of a team of `team` threads, a group to each, so it is read once. A
// row too wide for that is shared among gridDim.y blocks, which each read all of it, and so need
// an `output`.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 2)
add_norm_backward(const Real* sum, const float2* moments, const float* norm_weight, const Real* bypass,
                  Real* gradient, Real* output, Real* branch, float* partials, unsigned rows, unsigned width,
                  unsigned team, Mask mask) {
  const unsigned first_column = blockIdx.y * team * GROUP, offset = threadIdx.x % team * GROUP;
  const unsigned block_teams = BLOCK_THREADS / team, all_teams = gridDim.x * block_teams;
  const Spot own = {0, first_column + offset, width};
  const Group weight = moments && own.column < width ? own.read_vector(norm_weight) : Group{};
  Group weight_sum = {}, shift_sum = {}, bias_sum = {};
  for (size_t first = blockIdx.x * block_teams; first < rows; first += TEAM_ROWS * all_teams) {
    const auto row_of = [&](unsigned r) { return first + threadIdx.x / team + r * all_teams; };
    Stored<Real> incoming[TEAM_ROWS] = {}, values[TEAM_ROWS] = {}, bypassed[TEAM_ROWS] = {};
    float2 moment[TEAM_ROWS] = {};
    UNROLLED(r, TEAM_ROWS) {
      const size_t row = row_of(r);
      if (row >= rows) continue;
      if (moments) moment[r] = moments[row];
      if (own.column >= width) continue;
      incoming[r] = own.fetch_row<Real>(gradient, row);
      if (moments) values[r] = own.fetch_row(sum, row);
      if (bypass) bypassed[r] = own.fetch_row(bypass, row);
    }

    Redundant redundant[TEAM_ROWS] = {};
    if (moments) {
      UNROLLED(r, TEAM_ROWS) {
        // Every block of a row adds its parts in the same order.
        for (Spot spot = {row_of(r), offset, width}; spot.row < rows && spot.column < width; spot.column += team * GROUP) {
          if (spot.column == own.column) redundant[r].add(incoming[r].widen(), weight, standardize(values[r].widen(), moment[r]));
          else redundant[r].add(spot.read(gradient), spot.read_vector(norm_weight), standardize(spot.read(sum), moment[r]));
        }
      }
      team_sum(redundant, team);
    }

    UNROLLED(r, TEAM_ROWS) {
      const Spot spot = {row_of(r), own.column, width};
      if (spot.row >= rows || spot.column >= width) continue;
      Group passed = incoming[r].widen();
      if (moments) {
        const Group standard = standardize(values[r].widen(), moment[r]);
        const float shift = redundant[r].shift / width, projection = redundant[r].projection / width;
        FOR_GROUP(i) {
          weight_sum[i] += passed[i] * standard[i];
          shift_sum[i] += passed[i];
          passed[i] = (passed[i] * weight[i] - shift - standard[i] * projection) * moment[r].y;
        }
      }
      passed = passed + bypassed[r].widen();
      spot.write(output ? output : gradient, passed);
      if (branch) {
        passed = mask.apply(spot, passed);
        spot.write(branch, passed);
        bias_sum = bias_sum + passed;
      }
    }
  }
  float* partial = partials + size_t(blockIdx.x) * 3 * width;
  store_partial(weight_sum, team, partial, first_column, width);
  store_partial(shift_sum, team, partial + width, first_column, width);
  store_partial(bias_sum, team, partial + 2 * width, first_column, width);
}
