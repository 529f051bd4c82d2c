// Inverted dropout, with masks drawn from Philox4x32-10. They equal those of src/cpu/dropout.rs.
#pragma once
#include "common.cuh"

DEVICE uint4 philox(uint4 counter, unsigned key0, unsigned key1) {
  constexpr unsigned FIRST = 0xD2511F53, SECOND = 0xCD9E8D57;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    counter = {__umulhi(SECOND, counter.z) ^ counter.y ^ key0, SECOND * counter.z,
               __umulhi(FIRST, counter.x) ^ counter.w ^ key1, FIRST * counter.x};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

// The twin of `MaskArgument` in src/gpu/arguments.rs.
struct Mask {
  // Each row's position and its sentence's id; null for no dropout.
  const unsigned* positions;
  unsigned seed, update, site, threshold;
  float scale;

  __device__ uint4 draw(size_t row, unsigned column, unsigned head) const {
    return philox(uint4{column / GROUP, positions[2 * row], positions[2 * row + 1], site | head << 16}, seed, update);
  }

  __device__ bool keeps(uint4 draws, unsigned element) const {
    const unsigned x = draws.x, y = draws.y, z = draws.z, w = draws.w;
    const unsigned word = element < 4 ? (element < 2 ? x : y) : (element < 6 ? z : w);
    return (element % 2 ? word >> 16 : word & 0xFFFF) >= threshold;
  }

  __device__ float factor_of(uint4 draws, unsigned element) const { return keeps(draws, element) ? scale : 0.f; }

  // A bit for each of the eight elements from `column` on, set for those that are kept.
  __device__ unsigned keep_bits(size_t row, unsigned column, unsigned head) const {
    const uint4 draws = draw(row, column, head);
    unsigned bits = 0;
    FOR_GROUP(i) bits |= unsigned(keeps(draws, i)) << i;
    return bits;
  }

  __device__ Group apply(const Spot& spot, Group group) const {
    if (!positions) return group;
    const uint4 draws = draw(spot.row, spot.column, 0);
    FOR_GROUP(i) group[i] *= factor_of(draws, i);
    return group;
  }

  // For one attention weight.
  __device__ float factor(size_t query_row, unsigned key, unsigned head) const {
    return positions ? factor_of(draw(query_row, key, head), key % GROUP) : 1.f;
  }
};
