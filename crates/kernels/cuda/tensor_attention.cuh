// FlashAttention-2 on tensor cores, for f16 and bf16 and heads of 32 or 64. The parameters and the
// two backward passes are those of attention.cuh.
//
// A block owns 64 rows of one head of one sentence, 16 to a warp, in registers. The other side's
// rows come through shared memory 64 at a time, the next tile while this one is used. Scores never
// leave the registers, and each result has one owner, so there are no atomics.
#pragma once
#include "attention.cuh"

#if defined(REAL_NAME) && __CUDA_ARCH__ >= 800
#include "tensor_cores.cuh"

constexpr float LOG2_E = 1.44269504f;

// A double buffer of two tiles: keys and values, or queries and output gradients.
using Buffers = Tile[2][2];

// Calls `use(first, second, row)` for each pair of tiles whose rows lie from `start` up to `end`.
template <unsigned HEAD_DIM, class Use>
DEVICE void for_each_tile(Buffers& buffers, const Input& first, const Input& second, unsigned start, unsigned end, Use use) {
  const auto fetch = [&](unsigned turn, unsigned row) {
    buffers[turn][0].fetch<HEAD_DIM>(first, row);
    buffers[turn][1].fetch<HEAD_DIM>(second, row);
  };
  fetch(0, start);
  for (unsigned row = start, turn = 0; row < end; row += TILE_ROWS, turn ^= 1) {
    await_tiles();
    if (row + TILE_ROWS < end) fetch(turn ^ 1, row + TILE_ROWS);
    use(buffers[turn][0], buffers[turn][1], row);
  }
}

// Which of a square's weights dropout keeps. Each lane draws for eight of them.
template <bool ROWS_ARE_KEYS> struct KeepMask {
  // For each query that this lane has, a bit for each of the square's keys.
  unsigned of_query[2][2];

  __device__ KeepMask(const Block& block, const Mask& mask, unsigned first_query, unsigned first_key) {
    UNROLLED(i, 2) UNROLLED(j, 2) of_query[i][j] = ~0u;
    if (!mask.positions) return;
    const unsigned query = min(first_query + lane() % SQUARE, block.queries - 1), offset = lane() / SQUARE * GROUP;
    const uint4 draws = mask.draw(block.first_query + query, first_key + offset, block.head);
    unsigned bits = 0;
    FOR_GROUP(i) bits |= unsigned(mask.factor_of(draws, i) != 0.f) << (offset + i);
    bits |= __shfl_xor_sync(0xFFFFFFFF, bits, SQUARE);
    UNROLLED(i, 2) UNROLLED(j, ROWS_ARE_KEYS ? 2 : 1)
      of_query[i][j] = __shfl_sync(0xFFFFFFFF, bits, ROWS_ARE_KEYS ? column_in_square(i, j) : row_in_square(i));
  }

  __device__ bool has(unsigned half, unsigned below, unsigned next) const {
    return 1 & (ROWS_ARE_KEYS ? of_query[half][next] >> row_in_square(below) : of_query[below][0] >> column_in_square(half, next));
  }
};

struct Problem {
  Block block;
  Input queries, keys, values;
  bool causal;
  float scale;
  Mask mask;

  // The first row of this warp.
  __device__ unsigned own() const { return block.first_own + warp() * SQUARE; }
  // No query before `query_end` sees a key from here on.
  __device__ unsigned key_end(unsigned query_end) const { return causal ? min(block.keys, query_end) : block.keys; }
  __device__ float keep_scale() const { return mask.positions ? mask.scale : 1.f; }
};

template <unsigned HEAD_DIM> DEVICE void forward(Buffers& buffers, const Problem& problem, Real* output, float* logsumexp) {
  constexpr unsigned SQUARES = TILE_ROWS / SQUARE;
  const Block& block = problem.block;
  const unsigned own = problem.own(), end = own < block.queries ? problem.key_end(own + SQUARE) : 0;
  const WarpRows<HEAD_DIM> queries(problem.queries, own);
  WarpSums<HEAD_DIM> result;
  // Scores are in base 2, and the online softmax is relative to the largest so far.
  float largest[2] = {-3e38f, -3e38f}, partition[2] = {};
  const unsigned block_end = problem.key_end(block.first_own + TILE_ROWS);
  for_each_tile<HEAD_DIM>(buffers, problem.keys, problem.values, 0, block_end, [&](const Tile& keys, const Tile& values, unsigned first) {
    if (first >= end) return;
    Square scores[SQUARES];
    float new_largest[2] = {largest[0], largest[1]};
    UNROLLED(square, SQUARES) {
      if (first + square * SQUARE >= end) break;
      scores[square] = queries.dots(keys, square * SQUARE);
      FOR_ELEMENTS(half, below, next) {
        float& score = scores[square].at[half][below][next];
        const bool seen = block.sees(own + row_in_square(below), first + square * SQUARE + column_in_square(half, next), problem.causal);
        score = seen ? score * (problem.scale * LOG2_E) : -INFINITY;
        new_largest[below] = fmaxf(new_largest[below], score);
      }
    }
    UNROLLED(below, 2) {
      const float top = row_reduce(new_largest[below], Max()), rescale = exp2f(largest[below] - top);
      largest[below] = top;
      partition[below] *= rescale;
      result.scale_row(below, rescale);
    }
    UNROLLED(square, SQUARES) {
      if (first + square * SQUARE >= end) break;
      const KeepMask<false> keep(block, problem.mask, own, first + square * SQUARE);
      FOR_ELEMENTS(half, below, next) {
        float& score = scores[square].at[half][below][next];
        const float power = exp2f(score - largest[below]);
        partition[below] += power;
        score = keep.has(half, below, next) ? power : 0.f;
      }
      result.mix(scores[square], values, square * SQUARE);
    }
  });
  UNROLLED(below, 2) {
    const unsigned query = own + row_in_square(below);
    const float sum = row_reduce(partition[below], Sum());
    result.scale_row(below, 1 / sum);
    if (query < block.queries && lane() % 4 == 0) logsumexp[block.entry(query)] = largest[below] / LOG2_E + logf(sum);
  }
  result.write(block.query_rows(output, block.heads * HEAD_DIM), own, problem.keep_scale());
}

// Turns a square of scores into the weights that dropout keeps, and the weights' gradients into the
// scores'. `of_query(query)` gives its logsumexp and its delta.
template <bool ROWS_ARE_KEYS, class OfQuery>
DEVICE void differentiate(const Problem& problem, unsigned first_query, unsigned first_key, Square& scores, Square& d_scores, OfQuery of_query) {
  const KeepMask<ROWS_ARE_KEYS> keep(problem.block, problem.mask, first_query, first_key);
  FOR_ELEMENTS(half, below, next) {
    const unsigned row = row_in_square(below), column = column_in_square(half, next);
    const unsigned query = first_query + (ROWS_ARE_KEYS ? column : row), key = first_key + (ROWS_ARE_KEYS ? row : column);
    const float2 statistics = of_query(min(query, problem.block.queries - 1), below);
    float &score = scores.at[half][below][next], &d_score = d_scores.at[half][below][next];
    const float weight = problem.block.sees(query, key, problem.causal) ? exp2f((score * problem.scale - statistics.x) * LOG2_E) : 0.f;
    const bool kept = keep.has(half, below, next);
    d_score = weight * ((kept ? d_score * problem.keep_scale() : 0.f) - statistics.y) * problem.scale;
    score = kept ? weight : 0.f;
  }
}

template <unsigned HEAD_DIM>
DEVICE void backward_for_queries(Buffers& buffers, const Problem& problem, const Input& all_outputs, const Input& all_gradients,
                                 const float* logsumexp, float* deltas, Real* query_gradient) {
  const Block& block = problem.block;
  const unsigned own = problem.own(), end = own < block.queries ? problem.key_end(own + SQUARE) : 0;
  const WarpRows<HEAD_DIM> queries(problem.queries, own), gradients(all_gradients, own), outputs(all_outputs, own);
  float2 statistics[2];
  UNROLLED(below, 2) {
    const unsigned query = own + row_in_square(below);
    float delta = 0;
    UNROLLED(part, HEAD_DIM / SQUARE) UNROLLED(half, 2)
      delta += dot_of_pairs(gradients.squares[part].at[half][below], outputs.squares[part].at[half][below]);
    statistics[below] = {logsumexp[block.entry(min(query, block.queries - 1))], row_reduce(delta, Sum())};
    if (query < block.queries && lane() % 4 == 0) deltas[block.entry(query)] = statistics[below].y;
  }
  WarpSums<HEAD_DIM> result;
  const unsigned block_end = problem.key_end(block.first_own + TILE_ROWS);
  for_each_tile<HEAD_DIM>(buffers, problem.keys, problem.values, 0, block_end, [&](const Tile& keys, const Tile& values, unsigned first) {
    for (unsigned row = 0; row < TILE_ROWS && first + row < end; row += SQUARE) {
      Square scores = queries.dots(keys, row), d_scores = gradients.dots(values, row);
      differentiate<false>(problem, own, first + row, scores, d_scores, [&](unsigned, unsigned below) { return statistics[below]; });
      result.mix(d_scores, keys, row);
    }
  });
  result.write(block.query_rows(query_gradient, problem.queries.stride), own, 1.f);
}

template <unsigned HEAD_DIM>
DEVICE void backward_for_keys(Buffers& buffers, const Problem& problem, const Input& all_gradients, const float* logsumexp,
                              const float* deltas, Real* key_gradient, Real* value_gradient) {
  const Block& block = problem.block;
  const unsigned own = problem.own(), end = own < block.keys ? block.queries : 0;
  const WarpRows<HEAD_DIM> keys(problem.keys, own), values(problem.values, own);
  WarpSums<HEAD_DIM> of_keys, of_values;
  const auto of_query = [&](unsigned query, unsigned) { return float2{logsumexp[block.entry(query)], deltas[block.entry(query)]}; };
  const unsigned start = problem.causal ? block.first_own : 0;
  for_each_tile<HEAD_DIM>(buffers, problem.queries, all_gradients, start, block.queries, [&](const Tile& queries, const Tile& gradients, unsigned first) {
    for (unsigned row = problem.causal && first < own ? own - first : 0; row < TILE_ROWS && first + row < end; row += SQUARE) {
      Square scores = keys.dots(queries, row), d_scores = values.dots(gradients, row);
      differentiate<true>(problem, first + row, own, scores, d_scores, of_query);
      of_keys.mix(d_scores, queries, row);
      of_values.mix(scores, gradients, row);
    }
  });
  of_keys.write(block.key_rows(key_gradient, problem.keys.stride), own, 1.f);
  of_values.write(block.key_rows(value_gradient, problem.keys.stride), own, problem.keep_scale());
}

// Declares `problem` and `buffers` from a kernel's parameters.
#define SET_UP()                                                                                          \
  __shared__ Buffers buffers;                                                                             \
  const Block block(query_spans, key_spans, heads, head_dim, TILE_ROWS);                                      \
  const Problem problem = {block, block.query_rows(all_queries, query_stride), block.key_rows(all_keys, key_stride), \
                           block.key_rows(all_values, key_stride), causal != 0, scale, mask}
#define WITH_HEAD_DIM(function, ...) head_dim == 32 ? function<32>(buffers, problem, __VA_ARGS__) : function<64>(buffers, problem, __VA_ARGS__)
#endif

// Where there are no tensor cores for `Real`, the host never launches these.
ATTENTION_KERNEL attend_on_tensor_cores(ATTEND_PARAMETERS) {
#ifdef WITH_HEAD_DIM
  SET_UP();
  if (block.first_own < block.queries) WITH_HEAD_DIM(forward, output, logsumexp);
#else
  __trap();
#endif
}

ATTENTION_KERNEL attend_backward_on_tensor_cores(ATTEND_BACKWARD_PARAMETERS) {
#ifdef WITH_HEAD_DIM
  SET_UP();
  if (block.first_own >= (for_keys ? block.keys : block.queries)) return;
  const Input gradients = block.query_rows(all_gradients, heads * head_dim);
  if (for_keys)
    WITH_HEAD_DIM(backward_for_keys, gradients, logsumexp, deltas, key_gradient, value_gradient);
  else
    WITH_HEAD_DIM(backward_for_queries, block.query_rows(all_outputs, heads * head_dim), gradients, logsumexp, deltas, query_gradient);
#else
  __trap();
#endif
}
