// What the kernels for long sentences share. They are FlashAttention-2.
//
// A block owns some rows of one head of one sentence, and each warp keeps its share of them in
// registers. The other side's rows come through shared memory in tiles of 64, the next by cp.async
// while this one is used. The loop masks nothing: a warp has at most one tile at the diagonal or
// at the end of the keys, and takes it afterwards.
#pragma once
#include "fragments.cuh"

constexpr unsigned TILE_ROWS = 64, WORD_BITS = 32;

DEVICE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// Starts copying 16 or 4 bytes. What does not exist is not read, and arrives as zeros.
template <unsigned BYTES> DEVICE void copy_async(void* target, const void* source, bool exists) {
  const unsigned to = shared_address(target), size = exists ? BYTES : 0;
  const size_t from = __cvta_generic_to_global(source);
  if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
}

// 64 rows of a head. The 16 spare bytes put eight rows in different banks.
struct alignas(16) Tile {
  Real rows[TILE_ROWS][HEAD_DIM + GROUP];

  __device__ void fetch(const Input& source, unsigned first) {
    constexpr unsigned GROUPS = HEAD_DIM / GROUP, ROUND_ROWS = ATTENTION_THREADS / GROUPS;
    const unsigned column = threadIdx.x % GROUPS * GROUP;
    const unsigned row = threadIdx.x / GROUPS;
    const int left = source.count - first - row;
    const Real* from = &source.at(first, 0) + (row * source.stride + column);
    UNROLLED(round, TILE_ROWS / ROUND_ROWS) {
      copy_async<16>(&rows[row + round * ROUND_ROWS][column], from, int(round * ROUND_ROWS) < left);
      from += ROUND_ROWS * source.stride;
    }
  }

  // The square that starts here, transposed, as two B operands.
  __device__ uint4 load_b_transposed(unsigned row, unsigned column) const {
    uint4 rhs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rhs.x), "=r"(rhs.y), "=r"(rhs.z), "=r"(rhs.w)
                 : "r"(shared_address(&rows[lane() % 8 + lane() / 16 * 8][lane() / 8 % 2 * 8]) + bytes_to(row, column))
                 : "memory");
    return rhs;
  }

  // The same, not transposed.
  __device__ uint4 load_b(unsigned row, unsigned column) const {
    uint4 rhs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rhs.x), "=r"(rhs.y), "=r"(rhs.z), "=r"(rhs.w)
                 : "r"(shared_address(&rows[lane() % 16][lane() / 16 * 8]) + bytes_to(row, column))
                 : "memory");
    return rhs;
  }

  static __device__ unsigned bytes_to(unsigned row, unsigned column) { return row * sizeof(rows[0]) + column * sizeof(Real); }
};

// A warp's own rows, in squares of 16. Those beyond the end are zeros.
template <unsigned SQUARES> struct OwnRows {
  Rows squares[SQUARES];

  template <class T> __device__ OwnRows(const HeadRows<T>& source, unsigned first) {
    const unsigned lane = fresh_lane();
    UNROLLED(square, SQUARES) UNROLLED(below, 2) {
      const unsigned row = first + square * SQUARE + row_in_square(below, lane);
      const auto* pairs = reinterpret_cast<const unsigned*>(&source.at(row, column_in_square(0, 0, lane)));
      UNROLLED(tile, HEAD_TILES) squares[square].at[tile][below] = row < source.count ? pairs[4 * tile] : 0;
    }
  }

  // Adds what one `pair` of their tiles gives to their dot products with the tile's 16 rows from `row` on.
  __device__ void add_dots(const Tile& tile, unsigned row, unsigned pair, Square (&sums)[SQUARES]) const {
    const uint4 rhs = tile.load_b_transposed(row, pair * SQUARE);
    UNROLLED(square, SQUARES) {
      multiply_add(sums[square].at[0], squares[square], 2 * pair, rhs.x, rhs.y);
      multiply_add(sums[square].at[1], squares[square], 2 * pair, rhs.z, rhs.w);
    }
  }

  __device__ void dots(const Tile& tile, unsigned row, Square (&sums)[SQUARES]) const {
    UNROLLED(square, SQUARES) sums[square] = {};
    UNROLLED(pair, HEAD_TILES / 2) add_dots(tile, row, pair, sums);
  }
};

// A warp's own rows of a result.
template <unsigned SQUARES> struct OwnSums {
  Sums squares[SQUARES] = {};

  // Adds the tile's 16 rows from `row` on, weighted.
  __device__ void mix(const Weights (&weights)[SQUARES], const Tile& tile, unsigned row) {
    UNROLLED(pair, HEAD_TILES / 2) {
      const uint4 rhs = tile.load_b(row, pair * SQUARE);
      UNROLLED(square, SQUARES) {
        multiply_add(squares[square].at[2 * pair], weights[square], 0, rhs.x, rhs.y);
        multiply_add(squares[square].at[2 * pair + 1], weights[square], 0, rhs.z, rhs.w);
      }
    }
  }

  __device__ void write(const Output& target, unsigned first) const {
    UNROLLED(square, SQUARES) UNROLLED(below, 2) {
      const unsigned row = first + square * SQUARE + row_in_square(below);
      if (row >= target.count) continue;
      auto* pairs = reinterpret_cast<unsigned*>(&target.at(row, column_in_square(0, 0)));
      UNROLLED(tile, HEAD_TILES) pairs[4 * tile] = pack(squares[square].at[tile][below][0], squares[square].at[tile][below][1]);
    }
  }
};

// A block whose warps each own SQUARES squares of rows.
template <unsigned SQUARES> struct LongBlock : Head {
  static constexpr unsigned ROWS = ATTENTION_WARPS * SQUARES * SQUARE;
  // The forward pass draws the dropout mask and leaves it for the backward pass, as
  // [heads, keep_words, keep_rows]: a word has the bits of 32 keys for one query. These are this
  // head's words, from this sentence's first query on.
  unsigned* keep_bits;
  unsigned keep_rows;
  // This warp's first row, within the block.
  unsigned offset = uniform_warp() * SQUARES * SQUARE;

  __device__ LongBlock(const Attention& attention)
      : Head(attention, attention.first_long + blockIdx.x, blockIdx.z, HEAD_DIM), keep_rows(attention.keep_rows) {
    const unsigned first_long_row = attention.query_spans[2 * attention.first_long];
    keep_bits = attention.keep_bits + size_t(head) * attention.keep_words * keep_rows + (first_query - first_long_row);
  }

  // The first rows of the block and of this warp.
  __device__ unsigned first() const { return blockIdx.y * ROWS; }
  __device__ unsigned own() const { return first() + offset; }
  __device__ unsigned& keep_word(unsigned word, unsigned query) const { return keep_bits[size_t(word) * keep_rows + query]; }

  template <unsigned WORDS, unsigned QUERIES>
  __device__ void fetch_keep_bits(unsigned (&words)[WORDS][QUERIES], unsigned first_key, unsigned first_query) const {
    constexpr unsigned ROUND_WORDS = ATTENTION_THREADS / QUERIES;
    const unsigned* start = &keep_word(first_key / WORD_BITS, first_query);
    UNROLLED(round, WORDS / ROUND_WORDS) {
      const unsigned word = round * ROUND_WORDS + threadIdx.x / QUERIES % ROUND_WORDS, query = threadIdx.x % QUERIES;
      copy_async<4>(&words[word][query], start + (word * keep_rows + query), query < queries - first_query);
    }
  }
};

// Makes a compile-time constant of whether a tile is masked.
template <bool IS_SET> struct Flag {
  static constexpr bool value = IS_SET;
};

// The block has `count` tiles, which `fetch(stage, index)` brings. This warp calls
// `use(stage, index, is_masked)` for the first `whole` of them and, if it `has_masked`, for the next.
// That must be one of the last two, which stay in the stages.
template <class Stage, class Fetch, class Use>
DEVICE void for_each_tile(Stage (&stages)[2], unsigned count, unsigned whole, bool has_masked, Fetch fetch, Use use) {
  fetch(stages[0], 0);
#pragma unroll 1
  for (unsigned index = 0; index < count; ++index) {
    // This also waits for every warp to be done with the stage that is fetched into next.
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (index + 1 < count) fetch(stages[(index + 1) % 2], index + 1);
    if (index < whole) use(stages[index % 2], index, Flag<false>());
  }
  if (has_masked) use(stages[whole % 2], whole, Flag<true>());
}

DEVICE unsigned tiles_of(unsigned rows) { return (rows + TILE_ROWS - 1) / TILE_ROWS; }

// A tile of keys for a block of so many queries.
template <unsigned QUERIES> struct KeyStage {
  Tile keys, values;
  unsigned keep_bits[TILE_ROWS / WORD_BITS][QUERIES];
};

// Calls `use(stage, first_key, is_masked)` for the tiles of keys that this warp's queries see.
template <bool DROPS, unsigned SQUARES, unsigned QUERIES, class Use>
DEVICE void for_each_key_tile(const Attention& attention, const LongBlock<SQUARES>& block, KeyStage<QUERIES> (&stages)[2], Use use) {
  const auto fetch = [&](KeyStage<QUERIES>& stage, unsigned index) {
    stage.keys.fetch(block.key_rows(attention.keys), index * TILE_ROWS);
    stage.values.fetch(block.key_rows(attention.values), index * TILE_ROWS);
    if (DROPS) block.fetch_keep_bits(stage.keep_bits, index * TILE_ROWS, block.first());
  };
  const unsigned seen_by_all = block.own() < block.queries ? block.key_end(block.own() + 1) : 0;
  for_each_tile(stages, tiles_of(block.key_end(block.first() + QUERIES)), seen_by_all / TILE_ROWS, seen_by_all % TILE_ROWS, fetch,
                [&](const KeyStage<QUERIES>& stage, unsigned index, auto is_masked) { use(stage, index * TILE_ROWS, is_masked); });
}
