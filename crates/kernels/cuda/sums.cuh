// Two-stage column sums without atomics: each strip of rows leaves a partial sum, and a second
// kernel adds those up in order.
#pragma once
#include "common.cuh"

// These agree with src/gpu/launch.rs.
constexpr unsigned STRIP_ROWS = 32;
constexpr unsigned STRIP_COLUMNS = WARP * GROUP;
constexpr unsigned WARP_ROWS = STRIP_ROWS / BLOCK_WARPS;

// A thread's spot in the `step`th of its warp's rows.
DEVICE Spot strip_spot(unsigned step, unsigned first_column, unsigned width) {
  return {size_t(blockIdx.x) * STRIP_ROWS + warp() * WARP_ROWS + step, first_column + lane() * GROUP, width};
}

// Adds up the warps' groups into the strip's row of partials. The whole block must call it.
DEVICE void store_partial(const Group& own, float* partial, unsigned first_column, unsigned width) {
  __shared__ float of_warps[BLOCK_WARPS][GROUP][WARP + 4];
  FOR_GROUP(i) of_warps[warp()][i][lane()] = own[i];
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (unsigned w = 0; w < BLOCK_WARPS; ++w) sum += of_warps[w][threadIdx.x % GROUP][threadIdx.x / GROUP];
  if (first_column + threadIdx.x < width) partial[first_column + threadIdx.x] = sum;
  __syncthreads();
}

KERNEL column_partials(const Real* values, float* partials, unsigned rows, unsigned width, unsigned stride) {
  const unsigned first_column = blockIdx.y * STRIP_COLUMNS;
  Group sum = {};
  for (unsigned step = 0; step < WARP_ROWS; ++step) {
    const Spot spot = strip_spot(step, first_column, width);
    if (spot.row < rows && spot.column < width) sum = sum + spot.read(spot.strided(values, stride));
  }
  store_partial(sum, partials + size_t(blockIdx.x) * width, first_column, width);
}

// Each of `count` rows holds `width` partial sums for each of gridDim.y totals. A total may be
// null.
KERNEL add_partials(const float* partials, unsigned count, unsigned width, float* first, float* second,
                    float* third) {
  __shared__ float of_warps[BLOCK_WARPS][WARP];
  float* total = blockIdx.y == 0 ? first : blockIdx.y == 1 ? second : third;
  if (!total) return;
  const unsigned column = blockIdx.x * WARP + lane();
  float sum = 0;
  if (column < width)
    for (size_t row = warp(); row < count; row += BLOCK_WARPS)
      sum += partials[(row * gridDim.y + blockIdx.y) * width + column];
  of_warps[warp()][lane()] = sum;
  __syncthreads();
  if (warp() > 0 || column >= width) return;
  for (unsigned w = 1; w < BLOCK_WARPS; ++w) sum += of_warps[w][lane()];
  total[column] += sum;
}
