// FlashAttention-2 without tensor cores, for any head dimension and any card: tiles in shared
// memory, an online softmax, and weights recomputed from the logsumexp. Unlike the paper's, the
// backward pass runs once for the queries and once for the keys, so it needs no atomics.
//
// A block owns 16 rows of one head of one sentence, four to a warp, and walks over the other
// side's rows 32 at a time, one to a lane. It owns queries, except in the pass for the keys'
// and values' gradients. A head wider than 64 is shared among blocks, each of which computes all
// the scores but only 64 columns of the results. src/gpu/attention.rs agrees.
#pragma once
#include "attention_head.cuh"

constexpr unsigned OWN_ROWS = 16, ROWS_OF_WARP = 4, PART_COLUMNS = 2 * WARP;

// Without the second bound, the compiler spills registers to fit one more block on a
// multiprocessor.
#define ATTENTION_KERNEL extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS, 2)
#define FOR_OWN(i) UNROLLED(i, ROWS_OF_WARP)

// The odd pitch puts each lane's row in a bank of its own.
using TileRow = float[PART_COLUMNS + 1];

struct Tiles {
  TileRow own[OWN_ROWS], other[WARP];
  float weights[OWN_ROWS][WARP];
};

// For each of a warp's rows, this lane's two columns of the result.
using Accumulator = float[ROWS_OF_WARP][2];

struct Block : Head {
  unsigned first_own, first_column;

  __device__ Block(const Attention& attention)
      : Head(attention, blockIdx.x, blockIdx.z % attention.heads, attention.head_dim),
        first_own(blockIdx.y * OWN_ROWS), first_column(blockIdx.z / attention.heads * PART_COLUMNS) {}

  // The position in its sentence of this warp's ith row.
  __device__ unsigned own(unsigned i) const { return first_own + warp() * ROWS_OF_WARP + i; }
  // No query of this block sees a key from here on.
  __device__ unsigned key_limit() const { return key_end(first_own + OWN_ROWS); }

  __device__ void write(const Output& rows, const Accumulator& result) const {
    FOR_OWN(i) {
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        const unsigned column = first_column + half * WARP + lane();
        if (own(i) < rows.count && column < head_dim) rows.at(own(i), column) = static_cast<Real>(result[i][half]);
      }
    }
  }
};

// Fills a tile with 64 columns of `rows`, and with zeros beyond their ends.
DEVICE void fill(TileRow* tile, unsigned tile_rows, const Input& rows, unsigned first_column) {
  for (unsigned index = threadIdx.x; index < tile_rows * (PART_COLUMNS / GROUP); index += ATTENTION_THREADS) {
    const unsigned row = index / (PART_COLUMNS / GROUP), offset = index % (PART_COLUMNS / GROUP) * GROUP;
    const unsigned column = first_column + offset;
    Group group = {};
    if (row < rows.count && column < rows.head_dim) group = load(&rows.at(row, column), rows.head_dim - column);
    FOR_GROUP(i) tile[row][offset + i] = group[i];
  }
}

// The dot products of each of the warp's rows of `own` with this lane's row of `other`.
DEVICE void dots(Tiles& tiles, const Input& own, const Input& other, float (&products)[ROWS_OF_WARP]) {
  FOR_OWN(i) products[i] = 0;
  for (unsigned first_column = 0; first_column < own.head_dim; first_column += PART_COLUMNS) {
    __syncthreads();
    fill(tiles.own, OWN_ROWS, own, first_column);
    fill(tiles.other, WARP, other, first_column);
    __syncthreads();
    for (unsigned column = 0; column < min(PART_COLUMNS, own.head_dim - first_column); ++column) {
      const float value = tiles.other[lane()][column];
      FOR_OWN(i) products[i] += tiles.own[warp() * ROWS_OF_WARP + i][column] * value;
    }
  }
}

// Adds the rows of `other` to `result`, each weighted by its lane's `weights`.
DEVICE void mix(Tiles& tiles, const float (&weights)[ROWS_OF_WARP], const Input& other,
                unsigned first_column, Accumulator& result) {
  __syncthreads();
  FOR_OWN(i) tiles.weights[warp() * ROWS_OF_WARP + i][lane()] = weights[i];
  fill(tiles.other, WARP, other, first_column);
  __syncthreads();
  for (unsigned row = 0; row < min(WARP, other.count); ++row) {
    const float left = tiles.other[row][lane()], right = tiles.other[row][WARP + lane()];
    FOR_OWN(i) {
      const float weight = tiles.weights[warp() * ROWS_OF_WARP + i][row];
      result[i][0] += weight * left;
      result[i][1] += weight * right;
    }
  }
}

ATTENTION_KERNEL attend(const Attention attention) {
  __shared__ Tiles tiles;
  const Block block(attention);
  if (block.first_own >= block.queries) return;
  const Input queries = block.query_rows(attention.queries).from(block.first_own);
  const Input keys = block.key_rows(attention.keys), values = block.key_rows(attention.values);

  // Online softmax: the sums are relative to the largest score so far, and rescaled when it grows.
  float largest[ROWS_OF_WARP], partition[ROWS_OF_WARP] = {}, weights[ROWS_OF_WARP];
  FOR_OWN(i) largest[i] = -3e38f;
  Accumulator result = {};
  for (unsigned first = 0; first < block.key_limit(); first += WARP) {
    dots(tiles, queries, keys.from(first), weights);
    FOR_OWN(i) {
      const unsigned query = block.own(i), key = first + lane();
      const bool seen = block.sees(query, key);
      const float score = seen ? weights[i] * attention.scale : -INFINITY;
      const float new_largest = fmaxf(largest[i], warp_reduce(score, Max()));
      const float rescale = __expf(largest[i] - new_largest), power = __expf(score - new_largest);
      largest[i] = new_largest;
      partition[i] = partition[i] * rescale + warp_reduce(power, Sum());
      result[i][0] *= rescale;
      result[i][1] *= rescale;
      weights[i] = seen ? power * attention.mask.factor(block.first_query + query, key, block.head) : 0.f;
    }
    mix(tiles, weights, values.from(first), block.first_column, result);
  }
  FOR_OWN(i) {
    if (block.own(i) >= block.queries) continue;
    result[i][0] /= partition[i];
    result[i][1] /= partition[i];
    if (block.first_column == 0 && lane() == 0) attention.logsumexp[block.entry(block.own(i))] = largest[i] + logf(partition[i]);
  }
  block.write(block.query_rows(attention.output), result);
}

// Runs twice. The pass for the queries also leaves `deltas`, FlashAttention's D = dO . O for each
// query, which the pass `for_keys` reads.
ATTENTION_KERNEL attend_backward(const Attention attention, const Gradients all, unsigned for_keys) {
  __shared__ Tiles tiles;
  const Block block(attention);
  if (block.first_own >= (for_keys ? block.keys : block.queries)) return;
  const Input queries = block.query_rows(attention.queries);
  const Input gradients = block.query_rows(all.output);
  const Input keys = block.key_rows(attention.keys), values = block.key_rows(attention.values);

  float own_deltas[ROWS_OF_WARP] = {};
  if (!for_keys) {
    const Output outputs = block.query_rows(attention.output);
    FOR_OWN(i) {
      const unsigned query = block.own(i);
      if (query >= block.queries) continue;
      for (unsigned column = lane(); column < block.head_dim; column += WARP)
        own_deltas[i] += static_cast<float>(gradients.at(query, column)) * static_cast<float>(outputs.at(query, column));
      own_deltas[i] = warp_reduce(own_deltas[i], Sum());
      if (block.first_column == 0 && lane() == 0) all.deltas[block.entry(query)] = own_deltas[i];
    }
  }

  const Input own_scored = (for_keys ? keys : queries).from(block.first_own);
  const Input own_mixed = (for_keys ? values : gradients).from(block.first_own);
  const Input other_scored = for_keys ? queries : keys, other_mixed = for_keys ? gradients : values;
  const unsigned start = for_keys && block.causal ? block.first_own : 0;
  const unsigned end = for_keys ? block.queries : block.key_limit();
  Accumulator scored_result = {}, value_result = {};
  for (unsigned first = start; first < end; first += WARP) {
    float weights[ROWS_OF_WARP], d_scores[ROWS_OF_WARP];
    dots(tiles, own_scored, other_scored.from(first), weights);
    dots(tiles, own_mixed, other_mixed.from(first), d_scores);
    FOR_OWN(i) {
      const unsigned query = for_keys ? first + lane() : block.own(i), key = for_keys ? block.own(i) : first + lane();
      if (block.sees(query, key)) {
        const float weight = __expf(weights[i] * attention.scale - attention.logsumexp[block.entry(query)]);
        const float factor = attention.mask.factor(block.first_query + query, key, block.head);
        const float delta = for_keys ? all.deltas[block.entry(query)] : own_deltas[i];
        d_scores[i] = weight * (d_scores[i] * factor - delta) * attention.scale;
        weights[i] = weight * factor;
      } else {
        d_scores[i] = weights[i] = 0;
      }
    }
    mix(tiles, d_scores, other_scored.from(first), block.first_column, scored_result);
    if (for_keys) mix(tiles, weights, other_mixed.from(first), block.first_column, value_result);
  }
  if (for_keys) {
    block.write(block.key_rows(all.keys), scored_result);
    block.write(block.key_rows(all.values), value_result);
  } else {
    block.write(block.query_rows(all.queries), scored_result);
  }
}
