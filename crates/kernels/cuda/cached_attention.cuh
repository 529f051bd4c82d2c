// Decoding attention: each query gathers its listed rows of a KV cache, with an online softmax.
// A warp has one head of one query, and blockIdx.y picks 64 of the head's output columns.
#pragma once
#include "common.cuh"

KERNEL attend_to_cache(const Real* queries, const Real* cache, const unsigned* spans,
                       const unsigned* slots, Real* output, unsigned rows, unsigned heads,
                       unsigned head_dim, float scale) {
  const size_t index = size_t(blockIdx.x) * BLOCK_WARPS + warp(), row = index / heads;
  if (row >= rows) return;
  const size_t width = size_t(heads) * head_dim;
  const Real* query = queries + index * head_dim;
  const unsigned* list = slots + spans[2 * row];
  const unsigned first_column = blockIdx.y * 2 * WARP + lane();

  float largest = -INFINITY, partition = 0, mixed[2] = {};
  for (unsigned position = 0; position < spans[2 * row + 1]; ++position) {
    const Real* key = cache + list[position] * 2 * width + index % heads * head_dim;
    float score = 0;
    for (unsigned column = lane(); column < head_dim; column += WARP)
      score += static_cast<float>(query[column]) * static_cast<float>(key[column]);
    score = warp_reduce(score, Sum()) * scale;
    const float new_largest = fmaxf(largest, score);
    const float rescale = __expf(largest - new_largest), weight = __expf(score - new_largest);
    largest = new_largest;
    partition = partition * rescale + weight;
#pragma unroll
    for (unsigned part = 0; part < 2; ++part) {
      const unsigned column = first_column + part * WARP;
      if (column < head_dim) mixed[part] = mixed[part] * rescale + weight * static_cast<float>(key[width + column]);
    }
  }
#pragma unroll
  for (unsigned part = 0; part < 2; ++part) {
    const unsigned column = first_column + part * WARP;
    if (column < head_dim) output[index * head_dim + column] = static_cast<Real>(mixed[part] / partition);
  }
}
