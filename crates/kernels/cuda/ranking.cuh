// Top-k by a threshold, a block for each row. The kth of the threads' own maxima is a floor for
// the row's k best, so a second pass finds few keys above it, and each of those counts its betters.
#pragma once
#include "keys.cuh"

// A round of two passes finds up to so many winners, among up to so many candidates.
constexpr unsigned ROUND_WINNERS = 64, MOST_CANDIDATES = 512;

struct Candidates {
  Key keys[MOST_CANDIDATES];
  unsigned count;
  // The last winner among them, or the least key if there are too few.
  Key last;

  // Calls `use(key, place)` for the `wanted` best, and returns `last`. The whole block must call it.
  template <class Use> __device__ Key for_each_winner(unsigned length, unsigned wanted, Use use) {
    if (threadIdx.x == 0) last = 1;
    __syncthreads();
    for (unsigned index = threadIdx.x; index < length; index += BLOCK_THREADS) {
      const Key key = keys[index];
      unsigned place = 0;
      for (unsigned other = 0; other < length; ++other) place += keys[other] > key;
      if (!key || place >= wanted) continue;
      use(key, place);
      if (place == wanted - 1) last = key;
    }
    __syncthreads();
    const Key found = last;
    __syncthreads();
    return found;
  }

  // Takes the keys from `floor` up to `limit`, in any order, while there is room. Returns how many
  // there are.
  __device__ unsigned collect(const float* scores, unsigned classes, Key floor, Key limit) {
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for_each_key(scores, classes, [&](Key key, float) {
      if (key < floor || key >= limit) return;
      const unsigned index = atomicAdd(&count, 1);
      if (index < MOST_CANDIDATES) keys[index] = key;
    });
    __syncthreads();
    return count;
  }
};

// A row of `found` is `count` pairs of a score's bits and its column, then the wanted scores' bits.
KERNEL rank(const float* scores, const unsigned* wanted, unsigned* found, unsigned classes,
            unsigned count, unsigned wanted_count) {
  __shared__ Candidates candidates;
  const size_t index = blockIdx.x;
  const float* row = scores + index * classes;
  found += index * (2 * count + wanted_count);
  const auto ignore = [](Key, unsigned) {};
  Key limit = ~Key(0);
  for (unsigned done = 0; done < count; done += ROUND_WINNERS) {
    const unsigned winners = min(ROUND_WINNERS, count - done);
    Key best = 0;
    for_each_key(scores, classes, [&](Key key, float) { best = key < limit && key > best ? key : best; });
    candidates.keys[threadIdx.x] = best;
    // Where the best crowd into a few threads, the candidates that did fit give a higher floor.
    unsigned length = BLOCK_THREADS;
    do {
      const Key floor = candidates.for_each_winner(min(length, MOST_CANDIDATES), winners, ignore);
      length = candidates.collect(scores, classes, floor, limit);
    } while (length > MOST_CANDIDATES);
    limit = candidates.for_each_winner(length, winners, [&](Key key, unsigned place) { write_choice(found + 2 * (done + place), row, key); });
    if (threadIdx.x >= length && threadIdx.x < winners) write_choice(found + 2 * (done + threadIdx.x), row, 0);
  }
  for (unsigned i = threadIdx.x; i < wanted_count; i += BLOCK_THREADS)
    found[2 * count + i] = __float_as_uint(row[wanted[index * wanted_count + i]]);
}
