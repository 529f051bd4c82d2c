// A row's scores as distinct integers, in the order in which search ranks them.
#pragma once
#include "softmax.cuh"

// Larger for a higher score and then for a lower column; 0 for a score that is NaN or minus infinity.
using Key = unsigned long long;

DEVICE Key key_of(float score, unsigned column) {
  const unsigned bits = __float_as_uint(score + 0.f);
  return score > -INFINITY ? Key(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~column : 0;
}

// Calls `use(key, score)` for this thread's share of the block's row of `scores`.
template <class Use> DEVICE void for_each_key(const float* scores, unsigned classes, Use use) {
  FOR_BLOCK_SPOTS(spot, classes) {
    const Group values = spot.read(scores);
    FOR_GROUP(i) {
      const Key key = key_of(values[i], spot.column + i);
      if (key && spot.column + i < classes) use(key, values[i]);
    }
  }
}

// A score's bits and its column, as the host reads them. The key 0 gives minus infinity.
DEVICE void write_choice(unsigned* choice, const float* row, Key key) {
  const unsigned column = key ? ~unsigned(key) : 0;
  choice[0] = __float_as_uint(key ? row[column] : -INFINITY);
  choice[1] = column;
}
