// Attention for sentences of up to 64 tokens. A warp has one head of one sentence and waits for no
// other, and the backward pass is one kernel that computes each score once.
//
// Rows go from global memory straight into fragments, 16 bytes to a lane. That permutes a head's
// columns, which no dot product notices, and which the stores undo.
#pragma once
#include "fragments.cuh"

// This agrees with src/gpu/attention.rs.
constexpr unsigned LONGEST_SHORT = 64, SHORT_SQUARES = LONGEST_SHORT / SQUARE;

// Where in a head this lane's two columns of a tile really are.
DEVICE unsigned permuted_column(unsigned tile, unsigned lane = ::lane()) { return tile / 4 * 32 + lane % 4 * GROUP + tile % 4 * 2; }

// The 16 rows from `first` on. Those beyond the end are zeros.
template <class T> DEVICE Rows load_permuted(const HeadRows<T>& source, unsigned first) {
  Rows rows;
  UNROLLED(below, 2) UNROLLED(quad, HEAD_TILES / 4) {
    const unsigned row = first + row_in_square(below);
    uint4 words = {};
    if (row < source.count) words = *reinterpret_cast<const uint4*>(&source.at(row, permuted_column(4 * quad)));
    const unsigned each[4] = {words.x, words.y, words.z, words.w};
    UNROLLED(i, 4) rows.at[4 * quad + i][below] = each[i];
  }
  return rows;
}

DEVICE void store_permuted(const Output& target, unsigned first, const Sums& sums) {
  const unsigned lane = fresh_lane();
  UNROLLED(below, 2) UNROLLED(quad, HEAD_TILES / 4) {
    const unsigned row = first + row_in_square(below, lane);
    unsigned each[4];
    UNROLLED(i, 4) each[i] = pack(sums.at[4 * quad + i][below][0], sums.at[4 * quad + i][below][1]);
    if (row < target.count) *reinterpret_cast<uint4*>(&target.at(row, permuted_column(4 * quad, lane))) = {each[0], each[1], each[2], each[3]};
  }
}

DEVICE void store_permuted(float* head_sums, const ColumnSums& sums) {
  if (sums.has_tile()) *reinterpret_cast<float2*>(head_sums + permuted_column(lane() / 4)) = sums.own;
}

// Of 8 by 8 values.
DEVICE unsigned transpose(unsigned pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

DEVICE Weights transpose(const Weights& weights) {
  Weights result;
  UNROLLED(half, 2) UNROLLED(below, 2) result.at[half][below] = transpose(weights.at[below][half]);
  return result;
}

// Of each row of `left` with each row of `right`.
DEVICE Square dots(const Rows& left, const Rows& right) {
  Square sums = {};
  UNROLLED(pair, HEAD_TILES / 2) UNROLLED(half, 2)
    multiply_add(sums.at[half], left, 2 * pair, right.at[2 * pair][half], right.at[2 * pair + 1][half]);
  return sums;
}

// Adds the `rows`, weighted.
DEVICE void mix(Sums& sums, const Weights& weights, const Rows& rows) {
  UNROLLED(tile, HEAD_TILES) multiply_add(sums.at[tile], weights, 0, transpose(rows.at[tile][0]), transpose(rows.at[tile][1]));
}

// Which of a square's weights dropout keeps. Each lane draws for eight of them.
struct KeepMask {
  // Shifted so that this lane's first column is bit 0.
  unsigned of_row[2] = {~0u, ~0u};

  __device__ KeepMask(const Head& head, const Mask& mask, unsigned first_query, unsigned first_key) {
    if (!mask.positions) return;
    const unsigned query = min(first_query + lane() % SQUARE, head.queries - 1), offset = lane() / SQUARE * GROUP;
    unsigned bits = mask.keep_bits(head.first_query + query, first_key + offset, head.head) << offset;
    bits |= __shfl_xor_sync(0xFFFFFFFF, bits, SQUARE);
    UNROLLED(below, 2) of_row[below] = __shfl_sync(0xFFFFFFFF, bits, row_in_square(below)) >> column_in_square(0, 0);
  }

  __device__ bool has(unsigned half, unsigned below, unsigned next) const { return of_row[below] >> (8 * half + next) & 1; }
};

// This warp's place among the heads of the short sentences.
DEVICE unsigned short_task() { return blockIdx.x * ATTENTION_WARPS + uniform_warp(); }

struct ShortHead : Head {
  // Its sentence's place among the short ones.
  unsigned index;

  __device__ ShortHead(const Attention& attention, unsigned index, unsigned head)
      : Head(attention, index < attention.first_long ? index : index + attention.long_count, head, HEAD_DIM), index(index) {}
};

TENSOR_CORE_KERNEL attend_short(const Attention attention) {
  const unsigned task = short_task();
  if (task / attention.heads >= attention.short_count) return;
  const ShortHead head(attention, task / attention.heads, task % attention.heads);
  const float to_base_2 = attention.scale * LOG2_E;
  for (unsigned first = 0; first < head.queries; first += SQUARE) {
    const Rows queries = load_permuted(head.query_rows(attention.queries), first);
    const unsigned key_end = head.key_end(first + SQUARE);
    Square scores[SHORT_SQUARES];
    float largest[2] = {-3e38f, -3e38f}, partition[2] = {};
    UNROLLED(square, SHORT_SQUARES) {
      if (square * SQUARE >= key_end) break;
      scores[square] = dots(queries, load_permuted(head.key_rows(attention.keys), square * SQUARE));
      FOR_ELEMENTS(half, below, next) {
        float& score = scores[square].at[half][below][next];
        const bool is_seen = square * SQUARE + column_in_square(half, next) < head.key_end(first + row_in_square(below) + 1);
        score = is_seen ? score * to_base_2 : -INFINITY;
        largest[below] = fmaxf(largest[below], score);
      }
    }
    UNROLLED(below, 2) largest[below] = row_reduce(largest[below], Max());

    Sums result = {};
    UNROLLED(square, SHORT_SQUARES) {
      if (square * SQUARE >= key_end) break;
      const Rows values = load_permuted(head.key_rows(attention.values), square * SQUARE);
      const KeepMask keep(head, attention.mask, first, square * SQUARE);
      FOR_ELEMENTS(half, below, next) {
        float& score = scores[square].at[half][below][next];
        const float power = power_of_2(score - largest[below]);
        partition[below] += power;
        score = keep.has(half, below, next) ? power : 0.f;
      }
      mix(result, pack(scores[square]), values);
    }
    UNROLLED(below, 2) {
      const unsigned query = first + row_in_square(below);
      const float sum = row_reduce(partition[below], Sum());
      scale_row(result, below, attention.mask.scale / sum);
      if (query < head.queries && lane() % 4 == 0) attention.logsumexp[head.entry(query)] = largest[below] + log2f(sum);
    }
    store_permuted(head.query_rows(attention.output), first, result);
  }
}

// What a warp keeps between the steps of its backward pass.
struct ShortNotes {
  float2 statistics[LONGEST_SHORT];
  ColumnSums key_bias[WARP], value_bias[WARP];
  // For each square of queries and of keys, each lane's part of the scores' gradient.
  alignas(16) Weights d_scores[SHORT_SQUARES][SHORT_SQUARES][WARP];
};

DEVICE void note_statistics(const Attention& attention, const Gradients& all, const ShortHead& head, ShortNotes& notes) {
  for (unsigned first = 0; first < head.queries; first += SQUARE) {
    const Rows gradients = load_permuted(head.query_rows(all.output), first);
    const Rows outputs = load_permuted(head.query_rows(attention.output), first);
    UNROLLED(below, 2) {
      const unsigned query = first + row_in_square(below);
      const float logsumexp = query < head.queries ? attention.logsumexp[head.entry(query)] : 0.f;
      const float delta = row_dot(gradients, outputs, below);
      if (lane() % 4 == 0) notes.statistics[query] = {logsumexp, delta * attention.scale};
    }
  }
  __syncwarp();
}

DEVICE void backward_for_short_keys(const Attention& attention, const Gradients& all, const ShortHead& head, ShortNotes& notes) {
  const SoftmaxBackward softmax(attention);
  ColumnSums &key_bias = notes.key_bias[lane()], &value_bias = notes.value_bias[lane()];
  key_bias = value_bias = {};
  for (unsigned first_key = 0; first_key < head.keys; first_key += SQUARE) {
    const Rows keys = load_permuted(head.key_rows(attention.keys), first_key);
    const Rows values = load_permuted(head.key_rows(attention.values), first_key);
    Sums of_keys = {}, of_values = {};
    for (unsigned first = head.causal ? first_key : 0; first < head.queries; first += SQUARE) {
      const KeepMask keep(head, attention.mask, first, first_key);
      const Rows queries = load_permuted(head.query_rows(attention.queries), first);
      const Rows gradients = load_permuted(head.query_rows(all.output), first);
      Square scores = dots(queries, keys), d_scores = dots(gradients, values);
      FOR_ELEMENTS(half, below, next) {
        const unsigned query = first + row_in_square(below);
        softmax.apply(scores.at[half][below][next], d_scores.at[half][below][next], notes.statistics[query],
                      head.sees(query, first_key + column_in_square(half, next)), keep.has(half, below, next));
      }
      const Weights packed = pack(d_scores);
      notes.d_scores[first / SQUARE][first_key / SQUARE][lane()] = packed;
      mix(of_keys, transpose(packed), queries);
      mix(of_values, transpose(pack(scores)), gradients);
    }
    UNROLLED(below, 2) scale_row(of_values, below, attention.mask.scale);
    store_permuted(head.key_rows(all.keys), first_key, of_keys);
    store_permuted(head.key_rows(all.values), first_key, of_values);
    key_bias.add(of_keys, first_key, head.keys);
    value_bias.add(of_values, first_key, head.keys);
  }
  float* partial = all.key_partials + (size_t(head.index) * 2 * head.heads + head.head) * HEAD_DIM;
  store_permuted(partial, key_bias);
  store_permuted(partial + head.heads * HEAD_DIM, value_bias);
}

DEVICE void backward_for_short_queries(const Attention& attention, const Gradients& all, const ShortHead& head, const ShortNotes& notes) {
  ColumnSums bias = {};
  for (unsigned first = 0; first < head.queries; first += SQUARE) {
    Sums result = {};
    for (unsigned first_key = 0; first_key < head.key_end(first + SQUARE); first_key += SQUARE)
      mix(result, notes.d_scores[first / SQUARE][first_key / SQUARE][lane()], load_permuted(head.key_rows(attention.keys), first_key));
    store_permuted(head.query_rows(all.queries), first, result);
    bias.add(result, first, head.queries);
  }
  store_permuted(all.query_partials + (size_t(head.index) * head.heads + head.head) * HEAD_DIM, bias);
}

TENSOR_CORE_KERNEL attend_short_backward(const Attention attention, const Gradients all) {
  __shared__ ShortNotes notes[ATTENTION_WARPS];
  const unsigned task = short_task();
  if (task / attention.heads >= attention.short_count) return;
  const ShortHead head(attention, task / attention.heads, task % attention.heads);
  note_statistics(attention, all, head, notes[task % ATTENTION_WARPS]);
  backward_for_short_keys(attention, all, head, notes[task % ATTENTION_WARPS]);
  backward_for_short_queries(attention, all, head, notes[task % ATTENTION_WARPS]);
}
