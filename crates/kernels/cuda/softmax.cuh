// The statistics of a safe softmax, in two passes of a block over its row: the maximum, then the
// sums.
#pragma once
#include "common.cuh"

#define FOR_BLOCK_SPOTS(spot, width)                                        \
  for (Spot spot = {blockIdx.x, threadIdx.x * GROUP, width}; spot.column < width; \
       spot.column += BLOCK_THREADS * GROUP)

struct RowSummary {
  float largest;
  // The sums of exp(scale * (x - largest)) and of x - largest.
  float partition, shifted_sum;
};

DEVICE RowSummary summarize_row(const Real* logits, unsigned classes, float scale) {
  float largest = -INFINITY, partition = 0, shifted_sum = 0;
  FOR_BLOCK_SPOTS(spot, classes) {
    const Group values = spot.read(logits);
    FOR_GROUP(i) if (spot.column + i < classes) largest = fmaxf(largest, values[i]);
  }
  largest = block_reduce(largest, Max());
  FOR_BLOCK_SPOTS(spot, classes) {
    const Group values = spot.read(logits);
    FOR_GROUP(i) if (spot.column + i < classes) {
      partition += __expf((values[i] - largest) * scale);
      shifted_sum += values[i] - largest;
    }
  }
  partition = block_reduce(partition, Sum());
  return {largest, partition, block_reduce(shifted_sum, Sum())};
}
