// Nucleus and plain sampling by a radix select on probability mass, a block for each row. It picks
// the token that a walk down the sorted row would, without sorting. Masses are integers, so that
// every pass over a row sums them to the same total.
#pragma once
#include "keys.cuh"

using Mass = unsigned long long;
// The mass of a row's likeliest token. That leaves room for 2^24 of them.
constexpr float TOP_MASS = 0x1p39f;
constexpr unsigned DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS;
// This agrees with src/ops/sampling.rs.
constexpr unsigned NOT_FORCED = ~0u;

struct Selected {
  Key key;
  // Its mass and that of all its betters.
  Mass reach;
};

struct Histograms {
  Mass of_threads[DIGITS][BLOCK_THREADS], of_digits[DIGITS];
};

// The best key that, with its betters, has the mass `wanted(total)`, which must be from 1 to the
// row's total. The whole block must call it.
template <class Wanted>
DEVICE Selected select_by_mass(Histograms& histograms, const float* scores, unsigned classes, float top, Wanted wanted) {
  auto& of_threads = histograms.of_threads;
  auto& of_digits = histograms.of_digits;
  Selected selected = {};
  Mass before = 0, goal = 0;
#pragma unroll 1
  for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    // A column's leading zeros are ones in every key.
    if (shift > 0 && shift < 32 && (classes - 1) >> shift == 0) {
      selected.key |= Key(DIGITS - 1) << shift;
      continue;
    }
    UNROLLED(digit, DIGITS) of_threads[digit][threadIdx.x] = 0;
    for_each_key(scores, classes, [&](Key key, float score) {
      if ((key ^ selected.key) >> shift < DIGITS) of_threads[(key >> shift) % DIGITS][threadIdx.x] += Mass(expf(score - top) * TOP_MASS);
    });
    __syncthreads();
    for (unsigned digit = warp(); digit < DIGITS; digit += BLOCK_WARPS) {
      Mass sum = 0;
      UNROLLED(w, BLOCK_WARPS) sum += of_threads[digit][w * WARP + lane()];
      sum = warp_reduce(sum, Sum());
      if (lane() == 0) of_digits[digit] = sum;
    }
    __syncthreads();
    if (!goal) {
      Mass total = 0;
      UNROLLED(digit, DIGITS) total += of_digits[digit];
      goal = wanted(total);
    }
    unsigned digit = DIGITS - 1;
    while (digit > 0 && before + of_digits[digit] < goal) before += of_digits[digit--];
    selected = {selected.key | Key(digit) << shift, before + of_digits[digit]};
  }
  return selected;
}

// A row of `rules` is its forced column, and where its banned ones lie in `bans`. `uniforms` has
// `draws` fractions for each row, each as a low and a high word. The bans and the penalty are
// written into `scores`.
KERNEL sample(float* scores, const unsigned* rules, const unsigned* bans, const unsigned* uniforms, unsigned* found,
              unsigned classes, unsigned draws, unsigned penalized, float penalty, float nucleus) {
  __shared__ Histograms histograms;
  const size_t index = blockIdx.x;
  float* row = scores + index * classes;
  const unsigned forced = rules[3 * index];
  found += 2 * index * draws;
  uniforms += 2 * index * draws;
  if (threadIdx.x == 0) row[penalized] -= penalty;
  __syncthreads();
  const auto always = [&](Key key) {
    for (unsigned draw = threadIdx.x; draw < draws; draw += BLOCK_THREADS) write_choice(found + 2 * draw, row, key);
  };
  if (forced != NOT_FORCED) return always(key_of(row[forced], forced));
  for (unsigned ban = rules[3 * index + 1] + threadIdx.x; ban < rules[3 * index + 2]; ban += BLOCK_THREADS) row[bans[ban]] = -INFINITY;
  __syncthreads();

  float top = -INFINITY;
  for_each_key(scores, classes, [&](Key, float score) { top = fmaxf(top, score); });
  top = block_reduce(top, Max());
  if (isinf(top)) return always(0);
  Mass pool = 0;
  if (nucleus > 0) {
    // The nucleus is a share of all the probability, that of the banned tokens included.
    const float asked = fminf(ceilf(nucleus * expf(-top) * TOP_MASS), 0x1p63f);
    pool = select_by_mass(histograms, scores, classes, top, [&](Mass total) { return max(min(Mass(asked), total), Mass(1)); }).reach;
  }
  for (unsigned draw = 0; draw < draws; ++draw) {
    const Mass fraction = Mass(uniforms[2 * draw + 1]) << 32 | uniforms[2 * draw];
    const Selected drawn = select_by_mass(histograms, scores, classes, top, [&](Mass total) { return __umul64hi(pool ? pool : total, fraction) + 1; });
    if (threadIdx.x == 0) write_choice(found + 2 * draw, row, drawn.key);
  }
}
