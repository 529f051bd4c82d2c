// Fused softmax and label-smoothed cross-entropy, a block for each row. The gradient overwrites
// the logits.
#pragma once
#include "softmax.cuh"

KERNEL cross_entropy(Real* logits, const unsigned* targets, float* losses, unsigned classes,
                     unsigned stride, float on_target, float on_each, unsigned differentiate, float scale) {
  const size_t row = blockIdx.x;
  logits = Spot{row, 0, classes}.strided(logits, stride);
  const unsigned target = targets[row];
  // Read before the barriers below, after which the logits are overwritten.
  const float chosen = static_cast<float>(logits[row * classes + target]);
  const RowSummary summary = summarize_row(logits, classes, 1.f);
  if (threadIdx.x == 0) {
    const float log_partition = logf(summary.partition);
    const float nll = log_partition - (chosen - summary.largest);
    losses[3 * row] = on_target * nll + on_each * (classes * log_partition - summary.shifted_sum);
    losses[3 * row + 1] = nll;
    losses[3 * row + 2] = chosen == summary.largest;
  }
  if (!differentiate) return;
  const float normalizer = 1 / summary.partition;
  FOR_BLOCK_SPOTS(spot, classes) {
    Group values = spot.read(logits);
    FOR_GROUP(i) {
      const float wanted = spot.column + i == target ? on_target + on_each : on_each;
      values[i] = scale * (__expf(values[i] - summary.largest) * normalizer - wanted);
    }
    spot.write(logits, values);
  }
}
