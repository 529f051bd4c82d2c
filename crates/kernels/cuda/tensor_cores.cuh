// Fragments for mma.m16n8k16, and the shared-memory tiles that feed them by cp.async and ldmatrix.
//
// In a 16 by 16 square, a lane has the rows `lane / 4` and 8 below, and in each half of the columns
// the two from `lane % 4 * 2` on.
#pragma once
#include "attention.cuh"

constexpr unsigned SQUARE = 16, TILE_ROWS = 64, WIDEST_HEAD = 64;

#define UNROLLED(i, count) _Pragma("unroll") for (unsigned i = 0; i < (count); ++i)
// Each element of a square that a lane has.
#define FOR_ELEMENTS(half, below, next) UNROLLED(half, 2) UNROLLED(below, 2) UNROLLED(next, 2)

DEVICE unsigned row_in_square(unsigned below) { return lane() / 4 + 8 * below; }
DEVICE unsigned column_in_square(unsigned half, unsigned next) { return 8 * half + lane() % 4 * 2 + next; }

// The f32 accumulator of a 16 by 16 square, indexed by half of the columns, row and column.
struct Square {
  float at[2][2][2];
};

// The A operand: the same elements, packed two `Real`s to a register.
struct FragmentA {
  unsigned at[2][2];
};

DEVICE unsigned pack(float first, float second) {
  const RealPair pair = PAIR_OF(first, second);
  unsigned bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

DEVICE float dot_of_pairs(unsigned left_bits, unsigned right_bits) {
  RealPair left, right;
  memcpy(&left, &left_bits, sizeof left);
  memcpy(&right, &right_bits, sizeof right);
  return float(left.x) * float(right.x) + float(left.y) * float(right.y);
}

DEVICE FragmentA to_fragment(const Square& square) {
  FragmentA fragment;
  UNROLLED(half, 2) UNROLLED(below, 2)
    fragment.at[half][below] = pack(square.at[half][below][0], square.at[half][below][1]);
  return fragment;
}

// Combines the values of the four lanes that share a row.
template <class Combine> DEVICE float row_reduce(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 1));
  return combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 2));
}

// `rhs` has two registers for each half of the result's columns.
DEVICE void multiply_add(Square& sums, const FragmentA& lhs, const uint4& rhs) {
  UNROLLED(half, 2) {
    float(&sum)[2][2] = sums.at[half];
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." REAL_NAME "." REAL_NAME ".f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0][0]), "+f"(sum[0][1]), "+f"(sum[1][0]), "+f"(sum[1][1])
        : "r"(lhs.at[0][0]), "r"(lhs.at[0][1]), "r"(lhs.at[1][0]), "r"(lhs.at[1][1]),
          "r"(half ? rhs.z : rhs.x), "r"(half ? rhs.w : rhs.y));
  }
}

DEVICE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// 64 rows of a head. The 16 spare bytes put eight rows in different banks.
struct alignas(16) Tile {
  Real rows[TILE_ROWS][WIDEST_HEAD + GROUP];

  // Starts copying from the row `first` on. The last square is filled up with zeros.
  template <unsigned HEAD_DIM> __device__ void fetch(const Input& source, unsigned first) {
    constexpr unsigned GROUPS = HEAD_DIM / GROUP;
    UNROLLED(round, TILE_ROWS * GROUPS / ATTENTION_THREADS) {
      const unsigned index = round * ATTENTION_THREADS + threadIdx.x;
      const unsigned row = index / GROUPS, column = index % GROUPS * GROUP;
      if (first + row / SQUARE * SQUARE >= source.count) continue;
      const bool exists = first + row < source.count;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&rows[row][column])),
                   "l"(__cvta_generic_to_global(&source.at(exists ? first + row : 0, column))), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }

  // The square that starts here, transposed, as the B operand.
  __device__ uint4 load_b_transposed(unsigned row, unsigned column) const {
    uint4 rhs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rhs.x), "=r"(rhs.y), "=r"(rhs.z), "=r"(rhs.w)
                 : "r"(shared_address(&rows[row + lane() % 8 + lane() / 16 * 8][column + lane() / 8 % 2 * 8]))
                 : "memory");
    return rhs;
  }

  // The same, not transposed.
  __device__ uint4 load_b(unsigned row, unsigned column) const {
    uint4 rhs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rhs.x), "=r"(rhs.y), "=r"(rhs.z), "=r"(rhs.w)
                 : "r"(shared_address(&rows[row + lane() % 16][column + lane() / 16 * 8]))
                 : "memory");
    return rhs;
  }
};

// Waits for this block's copies, and for every warp to be done with the tiles before.
DEVICE void await_tiles() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// A warp's 16 rows of a head, as the A operand. Those beyond the end are zeros.
template <unsigned HEAD_DIM> struct WarpRows {
  FragmentA squares[HEAD_DIM / SQUARE];

  __device__ WarpRows(const Input& source, unsigned first) {
    UNROLLED(part, HEAD_DIM / SQUARE) UNROLLED(half, 2) UNROLLED(below, 2) {
      const unsigned row = first + row_in_square(below), column = part * SQUARE + column_in_square(half, 0);
      squares[part].at[half][below] = row < source.count ? *reinterpret_cast<const unsigned*>(&source.at(row, column)) : 0;
    }
  }

  // Their dot products with the tile's 16 rows from `row` on.
  __device__ Square dots(const Tile& tile, unsigned row) const {
    Square sums = {};
    UNROLLED(part, HEAD_DIM / SQUARE) multiply_add(sums, squares[part], tile.load_b_transposed(row, part * SQUARE));
    return sums;
  }
};

// A warp's 16 rows of a result.
template <unsigned HEAD_DIM> struct WarpSums {
  Square squares[HEAD_DIM / SQUARE] = {};

  // Adds the tile's 16 rows from `row` on, weighted.
  __device__ void mix(const Square& weights, const Tile& tile, unsigned row) {
    const FragmentA fragment = to_fragment(weights);
    UNROLLED(part, HEAD_DIM / SQUARE) multiply_add(squares[part], fragment, tile.load_b(row, part * SQUARE));
  }

  __device__ void scale_row(unsigned below, float factor) {
    UNROLLED(part, HEAD_DIM / SQUARE) UNROLLED(half, 2) UNROLLED(next, 2) squares[part].at[half][below][next] *= factor;
  }

  __device__ void write(const HeadRows<Real>& target, unsigned first, float factor) const {
    UNROLLED(part, HEAD_DIM / SQUARE) UNROLLED(half, 2) UNROLLED(below, 2) {
      const unsigned row = first + row_in_square(below), column = part * SQUARE + column_in_square(half, 0);
      const float(&pair)[2] = squares[part].at[half][below];
      if (row < target.count) *reinterpret_cast<unsigned*>(&target.at(row, column)) = pack(pair[0] * factor, pair[1] * factor);
    }
  }
};
