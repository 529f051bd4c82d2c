// The forward pass for long sentences, with an online softmax in base 2.
#pragma once
#include "tiles.cuh"

// This agrees with src/gpu/attention.rs. Each operand from shared memory serves 32 queries.
constexpr unsigned FORWARD_SQUARES = 2;
using ForwardBlock = LongBlock<FORWARD_SQUARES>;
using ForwardStage = KeyStage<ForwardBlock::ROWS>;
// The squares of keys that the softmax takes at once: as many as the registers hold.
constexpr unsigned STEP_SQUARES = 128 / HEAD_DIM;

// A thread draws for one query. The barrier lets the block fetch the words back.
DEVICE void draw_keep_bits(const ForwardBlock& block, const Mask& mask) {
  static_assert(ForwardBlock::ROWS == ATTENTION_THREADS);
  const unsigned query = block.first() + threadIdx.x;
  const unsigned end = query < block.queries ? block.key_end(query + 1) : 0;
#pragma unroll 1
  for (unsigned key = 0; key < end; key += WORD_BITS) {
    unsigned word = 0;
    UNROLLED(group, WORD_BITS / GROUP) word |= mask.keep_bits(block.first_query + query, key + group * GROUP, block.head) << group * GROUP;
    block.keep_word(key / WORD_BITS, query) = word;
  }
  __syncthreads();
}

// All ones in each half of the result whose weight is kept, for this lane's two keys in a `byte` of
// the word. The top bit of a selector's digit spreads the sign of the byte that it picks.
DEVICE unsigned keep_pair(unsigned word, unsigned byte) {
  const unsigned first = word << (7 - column_in_square(0, 0)), second = word << (7 - column_in_square(0, 1));
  unsigned halves;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(halves) : "r"(first), "r"(second), "r"(0xCC88 + 0x1111 * byte));
  return halves;
}

// With heads of 64 the registers cannot hold all of a warp's queries beside its sums, so each lane
// parks its part of the second square in shared memory, 16 bytes at a time.
constexpr bool PARKS = HEAD_DIM == 64;
struct ForwardMemory {
  ForwardStage stages[2];
  uint4 parked[PARKS ? HEAD_TILES / 2 : 1][ATTENTION_THREADS];
};

template <bool DROPS> struct ForwardPass {
  OwnRows<FORWARD_SQUARES> queries;
  ForwardMemory& memory;
  float to_base_2;
  OwnSums<FORWARD_SQUARES> result;
  // Each row's sum of weights, by `below` and square. It and the result are relative to `largest`.
  float partition[2][FORWARD_SQUARES] = {};
  float largest[FORWARD_SQUARES][2];

  __device__ ForwardPass(const Attention& attention, const ForwardBlock& block, ForwardMemory& memory)
      : queries(block.query_rows(attention.queries), block.own()), memory(memory), to_base_2(attention.scale * LOG2_E) {
    const auto& second = queries.squares[1].at;
    if (PARKS) UNROLLED(pair, HEAD_TILES / 2)
      memory.parked[pair][threadIdx.x] = {second[2 * pair][0], second[2 * pair][1], second[2 * pair + 1][0], second[2 * pair + 1][1]};
    UNROLLED(square, FORWARD_SQUARES) UNROLLED(below, 2) largest[square][below] = -3e38f;
  }

  // Takes the keys from `row` on of a tile that starts at `first_key`.
  template <bool IS_MASKED> __device__ void step(const ForwardBlock& block, const ForwardStage& stage, unsigned first_key, unsigned row) {
    Square scores[STEP_SQUARES][FORWARD_SQUARES] = {};
    UNROLLED(pair, HEAD_TILES / 2) {
      if (PARKS) {
        const uint4 parked = memory.parked[pair][threadIdx.x];
        memcpy(queries.squares[1].at[2 * pair], &parked, sizeof parked);
      }
      UNROLLED(part, STEP_SQUARES) queries.add_dots(stage.keys, row + part * SQUARE, pair, scores[part]);
    }
    UNROLLED(square, FORWARD_SQUARES) UNROLLED(below, 2) {
      const int seen = block.key_end(block.own() + square * SQUARE + row_in_square(below) + 1) - (first_key + row + column_in_square(0, 0));
      float top = -INFINITY;
      UNROLLED(part, STEP_SQUARES) UNROLLED(half, 2) UNROLLED(next, 2) {
        float& score = scores[part][square].at[half][below][next];
        if (IS_MASKED && int(part * SQUARE + 8 * half + next) >= seen) score = -INFINITY;
        top = part + half + next ? fmaxf(top, score) : score;
      }
      top = fmaxf(largest[square][below], row_reduce(top, Max()) * to_base_2);
      const float rescale = power_of_2(largest[square][below] - top);
      largest[square][below] = top;
      scale_row(result.squares[square], below, rescale);
      partition[below][square] *= rescale;
    }
    UNROLLED(part, STEP_SQUARES) {
      const unsigned key = row + part * SQUARE;
      Weights weights[FORWARD_SQUARES];
      UNROLLED(square, FORWARD_SQUARES) {
        FOR_ELEMENTS(half, below, next) {
          float& score = scores[part][square].at[half][below][next];
          score = power_of_2(score * to_base_2 - largest[square][below]);
        }
        weights[square] = pack(scores[part][square]);
        // One product sums the rows, into the even columns for one square and the odd for the other.
        const unsigned ones = lane() / 4 % 2 == square ? PAIR_OF_ONES : 0;
        multiply_add(partition, weights[square], 0, ones, ones);
        if (DROPS) UNROLLED(below, 2) {
          const unsigned word = stage.keep_bits[key / WORD_BITS][block.offset + square * SQUARE + row_in_square(below)];
          UNROLLED(half, 2) weights[square].at[half][below] &= keep_pair(word, part % 2 * 2 + half);
        }
      }
      result.mix(weights, stage.values, key);
    }
  }
};

template <bool DROPS> DEVICE void forward(const Attention& attention, const ForwardBlock& block, ForwardMemory& memory) {
  if (DROPS) draw_keep_bits(block, attention.mask);
  ForwardPass<DROPS> pass(attention, block, memory);
  for_each_key_tile<DROPS>(attention, block, memory.stages, [&](const ForwardStage& stage, unsigned first_key, auto is_masked) {
    constexpr bool IS_MASKED = decltype(is_masked)::value;
    // Unrolled, the steps would overlap and need more registers than there are.
#pragma unroll 1
    for (unsigned row = 0; row < TILE_ROWS; row += STEP_SQUARES * SQUARE) {
      if (IS_MASKED && first_key + row >= block.key_end(block.own() + FORWARD_SQUARES * SQUARE)) break;
      pass.template step<IS_MASKED>(block, stage, first_key, row);
    }
  });
  UNROLLED(square, FORWARD_SQUARES) UNROLLED(below, 2) {
    const unsigned query = block.own() + square * SQUARE + row_in_square(below);
    const float sum = pass.partition[below][square];
    scale_row(pass.result.squares[square], below, __fdividef(attention.mask.scale, sum));
    if (query < block.queries && lane() % 4 == 0) attention.logsumexp[block.entry(query)] = pass.largest[square][below] + __log2f(sum);
  }
  pass.result.write(block.query_rows(attention.output), block.own());
}

TENSOR_CORE_KERNEL attend_long(const Attention attention) {
  __shared__ ForwardMemory memory;
  const ForwardBlock block(attention);
  if (block.first() >= block.queries) return;
  if (attention.mask.positions) forward<true>(attention, block, memory);
  else forward<false>(attention, block, memory);
}
