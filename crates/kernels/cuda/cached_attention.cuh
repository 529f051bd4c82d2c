// Decoding attention: each query gathers its listed rows of a KV cache, with an online softmax.
//
// A warp has one head of one query. It is cut into teams of `team` lanes, each lane with 16 bytes of
// the head, and the teams take turns at the keys and merge their softmaxes at the end. A head too
// wide for a warp is shared among gridDim.y, which each compute all the scores.
#pragma once
#include "common.cuh"

KERNEL attend_to_cache(const Real* queries, const Real* cache, const unsigned* spans,
                       const unsigned* slots, Real* output, unsigned rows, unsigned heads,
                       unsigned head_dim, unsigned team, float scale) {
  constexpr unsigned IN_FLIGHT = 2;
  const size_t index = size_t(blockIdx.x) * BLOCK_WARPS + warp(), row = index / heads;
  if (row >= rows) return;
  const size_t width = size_t(heads) * head_dim;
  queries += index * head_dim;
  cache += index % heads * head_dim;
  slots += spans[2 * row];
  const unsigned length = spans[2 * row + 1], teams = WARP / team;
  const unsigned offset = lane() % team * GROUP, own = blockIdx.y * team * GROUP + offset;
  const unsigned left = own < head_dim ? head_dim - own : 0;
  const Group query = load(queries + own, left);

  float largest = -3e38f, partition = 0;
  Group mixed = {};
  for (unsigned first = 0; first < length; first += IN_FLIGHT * teams) {
    const Real* starts[IN_FLIGHT];
    Stored<Real> keys[IN_FLIGHT], values[IN_FLIGHT];
    const auto position = [&](unsigned i) { return first + i * teams + lane() / team; };
    UNROLLED(i, IN_FLIGHT) starts[i] = position(i) < length ? cache + slots[position(i)] * 2 * width : nullptr;
    UNROLLED(i, IN_FLIGHT) {
      keys[i] = values[i] = {};
      if (!starts[i]) continue;
      keys[i] = fetch(starts[i] + own, left);
      values[i] = fetch(starts[i] + width + own, left);
    }
    UNROLLED(i, IN_FLIGHT) {
      float score = 0;
      for (unsigned column = offset; starts[i] && column < head_dim; column += team * GROUP)
        score += column == own ? dot(query, keys[i].widen())
                               : dot(load(queries + column, head_dim - column), load(starts[i] + column, head_dim - column));
      score = lanes_reduce(score, Sum(), 1, team) * scale;
      if (!starts[i]) continue;
      const float top = fmaxf(largest, score), rescale = __expf(largest - top), weight = __expf(score - top);
      largest = top;
      partition = partition * rescale + weight;
      mixed = mixed * rescale + values[i].widen() * weight;
    }
  }
  const float rescale = __expf(largest - lanes_reduce(largest, Max(), team, WARP));
  const float factor = rescale / lanes_reduce(partition * rescale, Sum(), team, WARP);
  FOR_GROUP(i) mixed[i] = lanes_reduce(mixed[i] * factor, Sum(), team, WARP);
  if (lane() < team) store(output + index * head_dim + own, left, mixed);
}
