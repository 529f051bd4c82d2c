// Fused online softmax and label-smoothed cross-entropy, a block for each row. The gradient
// overwrites the logits. A row waits in registers between the two passes, and so is read once; of
// a row too long for that, the end is read again.
#pragma once
#include "common.cuh"

// These agree with src/ops/loss.rs, which chooses the threads. amd.cuh keeps less.
constexpr unsigned MOST_LOSS_THREADS = 1024;
#ifndef KEPT_BYTES
#define KEPT_BYTES 128
#endif
constexpr unsigned KEPT_GROUPS = KEPT_BYTES / sizeof(Stored<Real>);

// The classes that a row chooses among. Its other columns get a gradient of 0.
struct Classes {
  unsigned first, count;

  __device__ bool has(unsigned column) const { return column - first < count; }
  __device__ bool has_group(unsigned column) const { return has(column) && has(column + GROUP - 1); }
};

struct OnlineSoftmax {
  float largest = -3e38f, partition = 0, sum = 0;

  __device__ void add(Group values, unsigned column, Classes classes) {
    if (classes.has_group(column)) {
      FOR_GROUP(i) sum += values[i];
    } else {
      FOR_GROUP(i) {
        if (classes.has(column + i)) sum += values[i];
        else values[i] = -INFINITY;
      }
    }
    float top = largest;
    FOR_GROUP(i) top = fmaxf(top, values[i]);
    rescale(top);
    FOR_GROUP(i) partition += __expf(values[i] - top);
  }

  __device__ void rescale(float top) {
    partition *= __expf(largest - top);
    largest = top;
  }
};

// Rows are `width` apart, which is a multiple of 8. Without `row_classes` all have the first `count`.
extern "C" __global__ void __launch_bounds__(MOST_LOSS_THREADS)
cross_entropy(Real* logits, unsigned width, const unsigned* targets, const Classes* row_classes, unsigned count,
              float* losses, float on_target, float on_each, unsigned differentiate, float scale) {
  const size_t row = blockIdx.x;
  logits += row * width;
  const unsigned target = targets[row], own = threadIdx.x * GROUP, step = blockDim.x * GROUP;
  const Classes classes = row_classes ? row_classes[row] : Classes{0, count};
  // Read before the barriers below, after which the logits are overwritten.
  const float chosen = threadIdx.x == 0 ? static_cast<float>(logits[target]) : 0.f;
  Stored<Real> kept[KEPT_GROUPS];
  UNROLLED(k, KEPT_GROUPS) if (own + k * step < width) kept[k] = fetch_whole(logits + own + k * step);
  const auto for_each_group = [&](auto use) {
    unsigned column = own;
    // This hides that both passes have the same columns, which the compiler would keep and spill.
    asm volatile("" : THREAD_REGISTER(column));
    UNROLLED(k, KEPT_GROUPS) {
      if (column < width) use(kept[k].widen(), column);
      column += step;
    }
#pragma unroll 1
    for (; column < width; column += step) use(fetch_whole(logits + column).widen(), column);
  };

  OnlineSoftmax softmax;
  for_each_group([&](const Group& values, unsigned column) { softmax.add(values, column, classes); });
  softmax.rescale(block_reduce(softmax.largest, Max()));
  const float partition = block_reduce(softmax.partition, Sum()), sum = block_reduce(softmax.sum, Sum());
  if (threadIdx.x == 0) {
    const float log_partition = logf(partition), nll = log_partition - (chosen - softmax.largest);
    const float every_nll = classes.count * (log_partition + softmax.largest) - sum;
    losses[3 * row] = on_target * nll + on_each * every_nll;
    losses[3 * row + 1] = nll;
    losses[3 * row + 2] = chosen == softmax.largest;
  }
  if (!differentiate) return;
  const float slope = scale / partition;
  for_each_group([&](Group values, unsigned column) {
    FOR_GROUP(i) values[i] = __expf(values[i] - softmax.largest) * slope - scale * on_each;
    if (target - column < GROUP) FOR_GROUP(i) values[i] -= column + i == target ? scale * on_target : 0.f;
    if (!classes.has_group(column)) FOR_GROUP(i) values[i] = classes.has(column + i) ? values[i] : 0.f;
    store_whole(logits + column, values);
  });
}
