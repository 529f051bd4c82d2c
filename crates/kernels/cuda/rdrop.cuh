// R-Drop's loss, a block for each pair of rows: the mean of their label-smoothed cross-entropies,
// and their symmetric KL divergence. src/cpu/loss.rs has the formulas. The gradients overwrite the logits.
#pragma once
#include "loss.cuh"

KERNEL rdrop_loss(Real* first, Real* second, unsigned width, const unsigned* targets, const Classes* row_classes,
                  unsigned count, float* losses, float* divergences, float on_target, float on_each, float alpha,
                  float scale) {
  const size_t row = blockIdx.x;
  Real* const logits[2] = {first + row * width, second + row * width};
  const unsigned target = targets[row];
  const Classes classes = row_classes ? row_classes[row] : Classes{0, count};
  const auto for_each_group = [&](auto use) {
    for (unsigned column = threadIdx.x * GROUP; column < width; column += BLOCK_THREADS * GROUP) {
      Group values[2] = {fetch_whole(logits[0] + column).widen(), fetch_whole(logits[1] + column).widen()};
      use(values, column);
    }
  };
  // Read before the barriers below, after which the logits are overwritten.
  const float chosen[2] = {static_cast<float>(logits[0][target]), static_cast<float>(logits[1][target])};

  OnlineSoftmax softmax[2];
  // Each pass's expectation of how far its logit lies above the other's, before normalising.
  float lead[2] = {0, 0};
  for_each_group([&](Group* values, unsigned column) {
    UNROLLED(pass, 2) {
      const float before = softmax[pass].largest;
      softmax[pass].add(values[pass], column, classes);
      const float top = softmax[pass].largest;
      lead[pass] *= __expf(before - top);
      FOR_GROUP(i) {
        const float own = values[pass][i];
        if (classes.has(column + i)) lead[pass] += __expf(own - top) * (own - values[1 - pass][i]);
      }
    }
  });
  float inverse[2], loss = 0, nll = 0, correct = 0;
  UNROLLED(pass, 2) {
    const float top = block_reduce(softmax[pass].largest, Max());
    lead[pass] *= __expf(softmax[pass].largest - top);
    softmax[pass].rescale(top);
    const float partition = block_reduce(softmax[pass].partition, Sum()), log_partition = logf(partition);
    const float own_nll = log_partition - (chosen[pass] - top);
    const float every_nll = classes.count * (log_partition + top) - block_reduce(softmax[pass].sum, Sum());
    inverse[pass] = 1.f / partition;
    lead[pass] = block_reduce(lead[pass], Sum()) * inverse[pass];
    loss += (on_target * own_nll + on_each * every_nll) / 2;
    nll += own_nll / 2;
    correct += chosen[pass] == top ? 0.5f : 0.f;
  }
  if (threadIdx.x == 0) {
    const float divergence = (lead[0] + lead[1]) / 2;
    losses[3 * row] = loss + alpha / 2 * divergence;
    losses[3 * row + 1] = nll;
    losses[3 * row + 2] = correct;
    divergences[row] = divergence;
  }
  for_each_group([&](Group* values, unsigned column) {
    Group shares[2];
    UNROLLED(pass, 2) FOR_GROUP(i) shares[pass][i] = __expf(values[pass][i] - softmax[pass].largest) * inverse[pass];
    UNROLLED(pass, 2) {
      Group gradient;
      FOR_GROUP(i) {
        const float own = shares[pass][i], ahead = values[pass][i] - values[1 - pass][i];
        const float of_entropy = own - on_each - (column + i == target ? on_target : 0.f);
        const float of_divergence = own * (ahead - lead[pass] + 1) - shares[1 - pass][i];
        gradient[i] = classes.has(column + i) ? scale * (of_entropy / 2 + alpha / 4 * of_divergence) : 0.f;
      }
      store_whole(logits[pass] + column, gradient);
    }
  });
}
