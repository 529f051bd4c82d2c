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

// The block is teams of `team` threads, which all have the same columns. Adds up their groups into
// the block's row of partials. The whole block must call it.
DEVICE void store_partial(const Group& own, unsigned team, float* partial, unsigned first_column, unsigned width) {
  __shared__ float of_threads[GROUP][BLOCK_THREADS + 4];
  FOR_GROUP(i) of_threads[i][threadIdx.x] = own[i];
  __syncthreads();
  for (unsigned column = threadIdx.x; column < team * GROUP && first_column + column < width; column += BLOCK_THREADS) {
    float sum = 0;
    for (unsigned thread = column / GROUP; thread < BLOCK_THREADS; thread += team) sum += of_threads[column % GROUP][thread];
    partial[first_column + column] = sum;
  }
  __syncthreads();
}

KERNEL column_partials(const Real* values, float* partials, unsigned rows, unsigned width, unsigned stride) {
  const unsigned first_column = blockIdx.y * STRIP_COLUMNS;
  Group sum = {};
  for (unsigned step = 0; step < WARP_ROWS; ++step) {
    const Spot spot = strip_spot(step, first_column, width);
    if (spot.row < rows && spot.column < width) sum = sum + spot.read(spot.strided(values, stride));
  }
  store_partial(sum, WARP, partials + size_t(blockIdx.x) * width, first_column, width);
}

// The twins of `PartialSums` and `SumList` in src/gpu/arguments.rs. The list fits in the 4 KB that
// a kernel's parameters may take.
struct PartialSums {
  const float* partials;
  float* total;
  unsigned rows, width, stride;
};
struct SumList {
  PartialSums entries[120];
};

// For the entry blockIdx.y, adds the sum of each column of the partials to the total.
KERNEL add_partials(const SumList list) {
  __shared__ float of_warps[BLOCK_WARPS][WARP];
  const PartialSums entry = list.entries[blockIdx.y];
  for (unsigned first = blockIdx.x * WARP; first < entry.width; first += gridDim.x * WARP) {
    const unsigned column = first + lane();
    float sum = 0;
    if (column < entry.width) {
#pragma unroll 8
      for (unsigned row = warp(); row < entry.rows; row += BLOCK_WARPS) sum += entry.partials[size_t(row) * entry.stride + column];
    }
    of_warps[warp()][lane()] = sum;
    __syncthreads();
    if (warp() == 0 && column < entry.width) {
      for (unsigned w = 1; w < BLOCK_WARPS; ++w) sum += of_warps[w][lane()];
      entry.total[column] += sum;
    }
    __syncthreads();
  }
}
