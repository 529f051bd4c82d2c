// Log-softmax, and top-k by k rounds of a block-wide argmax. A block has a row.
#pragma once
#include "softmax.cuh"

// With `mix`, the probabilities that `output` holds are added.
KERNEL log_softmax(const Real* logits, float* output, unsigned classes, float scale, float shift,
                   unsigned mix) {
  const RowSummary summary = summarize_row(logits, classes, scale);
  const float offset = shift - logf(summary.partition);
  FOR_BLOCK_SPOTS(spot, classes) {
    Group values = spot.read(logits);
    FOR_GROUP(i) values[i] = (values[i] - summary.largest) * scale + offset;
    if (mix) {
      const Group old = spot.read(output);
      FOR_GROUP(i) values[i] = fmaxf(values[i], old[i]) + log1pf(expf(-fabsf(values[i] - old[i])));
    }
    spot.write(output, values);
  }
}

// A key that is larger for a higher score and then for a lower column; 0 for a score that is NaN
// or minus infinity.
using Key = unsigned long long;

DEVICE Key key_of(float score, unsigned column) {
  const unsigned bits = __float_as_uint(score + 0.f);
  return score > -INFINITY ? Key(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~column : 0;
}

struct LargerKey {
  __device__ Key operator()(Key a, Key b) const { return a > b ? a : b; }
};

// This thread's largest key below `limit`.
DEVICE Key best_below(const float* row, unsigned classes, Key limit) {
  Key best = 0;
  for (unsigned column = threadIdx.x; column < classes; column += BLOCK_THREADS) {
    const Key key = key_of(row[column], column);
    if (key < limit && key > best) best = key;
  }
  return best;
}

// A row of `found` is `count` pairs of a score's bits and its column, then the wanted scores' bits.
KERNEL rank(const float* scores, const unsigned* wanted, unsigned* found, unsigned classes,
            unsigned count, unsigned wanted_count) {
  const size_t index = blockIdx.x;
  const float* row = scores + index * classes;
  found += index * (2 * count + wanted_count);
  Key own = best_below(row, classes, ~Key(0));
  for (unsigned i = 0; i < count; ++i) {
    const Key winner = block_reduce(own, LargerKey());
    if (threadIdx.x == 0) {
      const unsigned column = winner ? ~unsigned(winner) : 0;
      found[2 * i] = __float_as_uint(winner ? row[column] : -INFINITY);
      found[2 * i + 1] = column;
    }
    if (winner && own == winner) own = best_below(row, classes, winner);
  }
  for (unsigned i = threadIdx.x; i < wanted_count; i += BLOCK_THREADS)
    found[2 * count + i] = __float_as_uint(row[wanted[index * wanted_count + i]]);
}
