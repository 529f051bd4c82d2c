// Fragments for mma.m16n8k16.
//
// Each is made of tiles of 8 columns. In a tile of 16 rows, a lane has the rows `lane / 4` and 8
// `below`, and in each the column `lane % 4 * 2` and the `next`.
#pragma once
#include "../attention_head.cuh"

constexpr unsigned SQUARE = 16, HEAD_TILES = HEAD_DIM / 8;
constexpr float LOG2_E = 1.44269504f;

// Three blocks on a multiprocessor leave a thread 168 registers.
#define TENSOR_CORE_KERNEL extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS, 3)
// Each element of a square that a lane has.
#define FOR_ELEMENTS(half, below, next) UNROLLED(half, 2) UNROLLED(below, 2) UNROLLED(next, 2)

// The shuffle shows the compiler that all lanes agree, so that it keeps what follows from this in
// the warp's uniform registers, and not in each lane's.
DEVICE unsigned uniform_warp() { return __shfl_sync(0xFFFFFFFF, warp(), 0); }

// The lane, as a value that the compiler has not seen before. Else it would keep the indices of a
// kernel's loads for its stores, and spill them over the loop in between.
DEVICE unsigned fresh_lane() {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

DEVICE unsigned row_in_square(unsigned below, unsigned lane = ::lane()) { return lane / 4 + 8 * below; }
DEVICE unsigned column_in_square(unsigned half, unsigned next, unsigned lane = ::lane()) { return 8 * half + lane % 4 * 2 + next; }

// An f32 accumulator, indexed by tile, `below` and `next`.
template <unsigned TILES> struct Accumulator {
  float at[TILES][2][2];
};
// An operand, indexed by tile and `below`, with two `Real`s to a register.
template <unsigned TILES> struct Operand {
  unsigned at[TILES][2];
};
// Scores of 16 rows against 16, and 16 rows of a head.
using Square = Accumulator<2>;
using Weights = Operand<2>;
using Sums = Accumulator<HEAD_TILES>;
using Rows = Operand<HEAD_TILES>;

DEVICE unsigned pack(float first, float second) {
  const RealPair pair = PAIR_OF(first, second);
  unsigned bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

DEVICE Weights pack(const Square& square) {
  Weights weights;
  UNROLLED(half, 2) UNROLLED(below, 2) weights.at[half][below] = pack(square.at[half][below][0], square.at[half][below][1]);
  return weights;
}

// exp2f would spend three more instructions on results too small to matter.
DEVICE float power_of_2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Combines the values of the four lanes that share a row.
template <class Combine> DEVICE float row_reduce(float value, Combine combine) { return lanes_reduce(value, combine, 1, 4); }

// The dot product of each of a lane's rows of `left` with the same row of `right`.
DEVICE float row_dot(const Rows& left, const Rows& right, unsigned below) {
  float sum = 0;
  UNROLLED(tile, HEAD_TILES) {
    RealPair a, b;
    memcpy(&a, &left.at[tile][below], sizeof a);
    memcpy(&b, &right.at[tile][below], sizeof b);
    sum += float(a.x) * float(b.x) + float(a.y) * float(b.y);
  }
  return row_reduce(sum, Sum());
}

// Adds to one tile the product of the two tiles of `lhs` from `first` on, and 16 by 8 values.
template <unsigned TILES>
DEVICE void multiply_add(float (&sum)[2][2], const Operand<TILES>& lhs, unsigned first, unsigned upper, unsigned lower) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." REAL_NAME "." REAL_NAME ".f32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0][0]), "+f"(sum[0][1]), "+f"(sum[1][0]), "+f"(sum[1][1])
               : "r"(lhs.at[first][0]), "r"(lhs.at[first][1]), "r"(lhs.at[first + 1][0]), "r"(lhs.at[first + 1][1]),
                 "r"(upper), "r"(lower));
}

template <unsigned TILES> DEVICE void scale_row(Accumulator<TILES>& sums, unsigned below, float factor) {
  UNROLLED(tile, TILES) UNROLLED(next, 2) sums.at[tile][below][next] *= factor;
}

// The sums down a head's columns, which are a bias's gradient. A lane keeps its two columns of the
// tile `lane / 4`.
struct ColumnSums {
  float2 own;

  __device__ bool has_tile() const { return lane() / 4 < HEAD_TILES; }

  // Takes the rows from `first` on, of which those before `count` exist.
  __device__ void add(const Sums& sums, unsigned first, unsigned count) {
    UNROLLED(tile, HEAD_TILES) {
      float pair[2] = {};
      UNROLLED(next, 2) {
        UNROLLED(below, 2) pair[next] += first + row_in_square(below) < count ? sums.at[tile][below][next] : 0.f;
        pair[next] = lanes_reduce(pair[next], Sum(), 4, WARP);
      }
      if (lane() / 4 == tile) own = {own.x + pair[0], own.y + pair[1]};
    }
  }
};

// The softmax's backward pass for one weight, given its score and the gradient of what dropout left
// of it. They become the weight that was kept, without dropout's scale, and the score's gradient.
struct SoftmaxBackward {
  float to_base_2, gradient_scale;

  __device__ SoftmaxBackward(const Attention& attention)
      : to_base_2(attention.scale * LOG2_E), gradient_scale(attention.scale * attention.mask.scale) {}

  // `statistics` are the query's logsumexp, and its delta times the scores' scale.
  __device__ void apply(float& score, float& gradient, float2 statistics, bool is_seen, bool is_kept) const {
    const float weight = is_seen ? power_of_2(score * to_base_2 - statistics.x) : 0.f;
    gradient = weight * ((is_kept ? gradient : 0.f) * gradient_scale - statistics.y);
    score = is_kept ? weight : 0.f;
  }
};
