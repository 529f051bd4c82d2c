// The backward pass for long sentences. Unlike the paper's, it runs once for the queries and then
// once for the keys, so each result has one owner and there are no atomics.
#pragma once
#include "tiles.cuh"

// This agrees with src/gpu/attention.rs. A warp owns as many rows as its registers hold.
constexpr unsigned BACKWARD_SQUARES = 64 / HEAD_DIM;
using BackwardBlock = LongBlock<BACKWARD_SQUARES>;
using BackwardSums = OwnSums<BACKWARD_SQUARES>;

// This block's part of the row of `partials` that it shares with the other heads. A row has so many `parts`.
DEVICE float* own_partial(const Attention& attention, float* partials, unsigned parts) {
  const size_t row = attention.short_count + size_t(blockIdx.x) * gridDim.y + blockIdx.y;
  return partials + (row * parts * attention.heads + blockIdx.z) * HEAD_DIM;
}

// Writes the block's rows of a gradient, and their column sums. The whole block must call it.
DEVICE void write_gradient(const BackwardBlock& block, const BackwardSums& sums, const Output& target, float* partial) {
  __shared__ float2 of_warps[ATTENTION_WARPS][HEAD_DIM / 2];
  sums.write(target, block.own());
  ColumnSums columns = {};
  UNROLLED(square, BACKWARD_SQUARES) columns.add(sums.squares[square], block.own() + square * SQUARE, target.count);
  if (columns.has_tile()) of_warps[warp()][lane()] = columns.own;
  __syncthreads();
  if (threadIdx.x < HEAD_DIM / 2) {
    float2 sum = {};
    UNROLLED(w, ATTENTION_WARPS) sum = {sum.x + of_warps[w][threadIdx.x].x, sum.y + of_warps[w][threadIdx.x].y};
    reinterpret_cast<float2*>(partial)[threadIdx.x] = sum;
  }
  __syncthreads();
}

// For a block beyond the end of its sentence.
DEVICE void clear_partial(float* partial) {
  if (threadIdx.x < HEAD_DIM) partial[threadIdx.x] = 0;
}

using BackwardKeyStage = KeyStage<BackwardBlock::ROWS>;

// It also leaves each query's delta, times the scores' scale, for the pass for the keys.
template <bool DROPS>
DEVICE void backward_for_queries(const Attention& attention, const Gradients& all, const BackwardBlock& block, BackwardKeyStage (&stages)[2]) {
  const OwnRows<BACKWARD_SQUARES> gradients(block.query_rows(all.output), block.own());
  const OwnRows<BACKWARD_SQUARES> outputs(block.query_rows(attention.output), block.own());
  const OwnRows<BACKWARD_SQUARES> queries(block.query_rows(attention.queries), block.own());
  float2 statistics[BACKWARD_SQUARES][2];
  const unsigned lane = fresh_lane();
  UNROLLED(square, BACKWARD_SQUARES) UNROLLED(below, 2) {
    const unsigned query = block.own() + square * SQUARE + row_in_square(below, lane);
    const float delta = row_dot(gradients.squares[square], outputs.squares[square], below) * attention.scale;
    statistics[square][below] = {query < block.queries ? attention.logsumexp[block.entry(query)] : 0.f, delta};
    if (query < block.queries && lane % 4 == 0) all.deltas[block.entry(query)] = delta;
  }

  const SoftmaxBackward softmax(attention);
  BackwardSums result;
  for_each_key_tile<DROPS>(attention, block, stages, [&](const BackwardKeyStage& stage, unsigned first_key, auto is_masked) {
    constexpr bool IS_MASKED = decltype(is_masked)::value;
    UNROLLED(part, TILE_ROWS / SQUARE) {
      const unsigned row = part * SQUARE;
      if (IS_MASKED && first_key + row >= block.key_end(block.own() + BACKWARD_SQUARES * SQUARE)) break;
      Square scores[BACKWARD_SQUARES], d_scores[BACKWARD_SQUARES];
      queries.dots(stage.keys, row, scores);
      gradients.dots(stage.values, row, d_scores);
      Weights weights[BACKWARD_SQUARES];
      UNROLLED(square, BACKWARD_SQUARES) {
        UNROLLED(below, 2) {
          const unsigned query = block.own() + square * SQUARE + row_in_square(below);
          const int seen = block.key_end(query + 1) - (first_key + column_in_square(0, 0));
          const unsigned bits = DROPS ? stage.keep_bits[row / WORD_BITS][query - block.first()] >> column_in_square(0, 0) : ~0u;
          UNROLLED(half, 2) UNROLLED(next, 2) {
            const unsigned key = row + 8 * half + next;
            softmax.apply(scores[square].at[half][below][next], d_scores[square].at[half][below][next], statistics[square][below],
                          !IS_MASKED || int(key) < seen, bits >> key % WORD_BITS & 1);
          }
        }
        weights[square] = pack(d_scores[square]);
      }
      result.mix(weights, stage.keys, row);
    }
  });
  write_gradient(block, result, block.query_rows(all.queries), own_partial(attention, all.query_partials, 1));
}

TENSOR_CORE_KERNEL attend_long_backward_for_queries(const Attention attention, const Gradients all) {
  __shared__ BackwardKeyStage stages[2];
  const BackwardBlock block(attention);
  if (block.first() >= block.queries) clear_partial(own_partial(attention, all.query_partials, 1));
  else if (attention.mask.positions) backward_for_queries<true>(attention, all, block, stages);
  else backward_for_queries<false>(attention, all, block, stages);
}

// A tile of queries for a block of keys. A query beyond the end is all zeros, and adds nothing.
struct QueryStage {
  Tile queries, gradients;
  alignas(16) float2 statistics[TILE_ROWS];
  alignas(16) unsigned keep_bits[BackwardBlock::ROWS / WORD_BITS][TILE_ROWS];
};

template <bool DROPS>
DEVICE void backward_for_keys(const Attention& attention, const Gradients& all, const BackwardBlock& block, QueryStage (&stages)[2]) {
  // The tiles go from the last to the first, so that those at the diagonal come last.
  const unsigned tiles = tiles_of(block.queries);
  const auto first_of = [&](unsigned index) { return (tiles - 1 - index) * TILE_ROWS; };
  const auto fetch = [&](QueryStage& stage, unsigned index) {
    const unsigned first = first_of(index);
    static_assert(2 * TILE_ROWS == ATTENTION_THREADS);
    stage.queries.fetch(block.query_rows(attention.queries), first);
    stage.gradients.fetch(block.query_rows(all.output), first);
    const unsigned query = first + threadIdx.x / 2;
    const float* statistic = threadIdx.x % 2 ? all.deltas : attention.logsumexp;
    copy_async<4>(reinterpret_cast<float*>(stage.statistics) + threadIdx.x, statistic + block.entry(query), query < block.queries);
    if (DROPS) block.fetch_keep_bits(stage.keep_bits, block.first(), first);
  };

  const OwnRows<BACKWARD_SQUARES> keys(block.key_rows(attention.keys), block.own()), values(block.key_rows(attention.values), block.own());
  const SoftmaxBackward softmax(attention);
  BackwardSums of_keys, of_values;
  const auto use = [&](const QueryStage& stage, unsigned index, auto is_masked) {
    constexpr bool IS_MASKED = decltype(is_masked)::value;
    const unsigned first_query = first_of(index), own_key = block.offset + row_in_square(0), own_bit = 1u << own_key % WORD_BITS;
    UNROLLED(part, TILE_ROWS / SQUARE) {
      const unsigned first = part * SQUARE;
      if (IS_MASKED && first_query + first + SQUARE <= block.own()) continue;
      Square scores[BACKWARD_SQUARES], d_scores[BACKWARD_SQUARES];
      keys.dots(stage.queries, first, scores);
      values.dots(stage.gradients, first, d_scores);
      UNROLLED(half, 2) {
        const unsigned query = first + column_in_square(half, 0);
        const float4 both = *reinterpret_cast<const float4*>(&stage.statistics[query]);
        const uint2 words = DROPS ? *reinterpret_cast<const uint2*>(&stage.keep_bits[block.offset / WORD_BITS][query]) : uint2{~0u, ~0u};
        UNROLLED(next, 2) UNROLLED(square, BACKWARD_SQUARES) UNROLLED(below, 2) {
          const unsigned key = square * SQUARE + 8 * below;
          softmax.apply(scores[square].at[half][below][next], d_scores[square].at[half][below][next],
                        next ? float2{both.z, both.w} : float2{both.x, both.y},
                        !IS_MASKED || block.first() + own_key + key <= first_query + query + next,
                        !DROPS || ((next ? words.y : words.x) & own_bit << key));
        }
      }
      Weights weights[BACKWARD_SQUARES];
      UNROLLED(square, BACKWARD_SQUARES) weights[square] = pack(d_scores[square]);
      of_keys.mix(weights, stage.queries, first);
      UNROLLED(square, BACKWARD_SQUARES) weights[square] = pack(scores[square]);
      of_values.mix(weights, stage.gradients, first);
    }
  };
  const bool has_keys = block.own() < block.keys;
  const unsigned unseen = block.causal ? block.first() / TILE_ROWS : 0, not_whole = block.causal ? block.own() / TILE_ROWS + 1 : 0;
  for_each_tile(stages, tiles - unseen, has_keys ? tiles - not_whole : 0, has_keys && block.causal, fetch, use);

  UNROLLED(square, BACKWARD_SQUARES) UNROLLED(below, 2) scale_row(of_values.squares[square], below, attention.mask.scale);
  float* partial = own_partial(attention, all.key_partials, 2);
  write_gradient(block, of_keys, block.key_rows(all.keys), partial);
  write_gradient(block, of_values, block.key_rows(all.values), partial + attention.heads * HEAD_DIM);
}

TENSOR_CORE_KERNEL attend_long_backward_for_keys(const Attention attention, const Gradients all) {
  __shared__ QueryStage stages[2];
  const BackwardBlock block(attention);
  if (block.first() >= block.keys) {
    UNROLLED(part, 2) clear_partial(own_partial(attention, all.key_partials, 2) + part * attention.heads * HEAD_DIM);
  } else if (attention.mask.positions) {
    backward_for_keys<true>(attention, all, block, stages);
  } else {
    backward_for_keys<false>(attention, all, block, stages);
  }
}
