// Log-softmax, in three passes of a block over its row: the maximum, the sum, and the result.
#pragma once
#include "common.cuh"

#define FOR_BLOCK_SPOTS(spot, width)                                              \
  for (Spot spot = {blockIdx.x, threadIdx.x * GROUP, width}; spot.column < width; \
       spot.column += BLOCK_THREADS * GROUP)

// With `mix`, the probabilities that `output` holds are added.
KERNEL log_softmax(const Real* logits, unsigned stride, float* output, unsigned classes, float scale,
                   float shift, unsigned mix) {
  logits = Spot{blockIdx.x, 0, classes}.strided(logits, stride);
  float largest = -INFINITY, partition = 0;
  FOR_BLOCK_SPOTS(spot, classes) {
    const Group values = spot.read(logits);
    FOR_GROUP(i) if (spot.column + i < classes) largest = fmaxf(largest, values[i]);
  }
  largest = block_reduce(largest, Max());
  FOR_BLOCK_SPOTS(spot, classes) {
    const Group values = spot.read(logits);
    FOR_GROUP(i) if (spot.column + i < classes) partition += __expf((values[i] - largest) * scale);
  }
  const float offset = shift - logf(block_reduce(partition, Sum()));
  FOR_BLOCK_SPOTS(spot, classes) {
    Group values = spot.read(logits);
    FOR_GROUP(i) values[i] = (values[i] - largest) * scale + offset;
    if (mix) {
      const Group old = spot.read(output);
      FOR_GROUP(i) values[i] = fmaxf(values[i], old[i]) + log1pf(expf(-fabsf(values[i] - old[i])));
    }
    spot.write(output, values);
  }
}
