// Embedding as a gather. Its backward pass is a segmented sum over the rows sorted by id.
#pragma once
#include "mask.cuh"

KERNEL embed(const float* table, const unsigned* ids, float scale, const float* position_table,
             const unsigned* positions, Real* output, unsigned rows, unsigned width, Mask mask) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  Group values = spot.read_row(table, ids[spot.row]) * scale;
  if (position_table) values = values + spot.read_row(position_table, positions[spot.row]);
  spot.write(output, mask.apply(spot, values));
}

// The twin of `Segment` in src/tables/sum_tree.rs: the rows from `start` up to `end` add up to the
// row `target` of the table or, with TO_PARTIAL, of the partial sums.
struct Segment {
  unsigned start, end, target;
};
constexpr unsigned TO_PARTIAL = 1u << 31;

// `row_of` turns a segment's indices into rows of the matrix.
template <class T, class RowOf> DEVICE Group sum_rows(const Spot& spot, const T* matrix, Segment segment, RowOf row_of) {
  constexpr unsigned IN_FLIGHT = 4;
  Group sum = {};
  for (unsigned first = segment.start; first < segment.end; first += IN_FLIGHT) {
    Stored<T> rows[IN_FLIGHT] = {};
    UNROLLED(i, IN_FLIGHT) if (first + i < segment.end) rows[i] = spot.fetch_row(matrix, row_of(first + i));
    UNROLLED(i, IN_FLIGHT) sum = sum + rows[i].widen();
  }
  return sum;
}

// One level of a tree of sums, in which no thread adds more than a few rows; atomics would add them
// in a different order on each run. The first level reads the `members` of the gradient. A later
// one has no gradient, and reads the partial sums of the level before.
KERNEL embed_backward(const Real* gradient, const unsigned* members, const Segment* segments, unsigned count,
                      float* partials, float scale, float* table, unsigned width) {
  Spot spot = own_spot(width);
  if (spot.row >= count) return;
  const Segment segment = segments[spot.row];
  const Group sum = gradient ? sum_rows(spot, gradient, segment, [=](unsigned index) { return members[index]; })
                             : sum_rows<float>(spot, partials, segment, [](unsigned index) { return index; });
  spot.row = segment.target & ~TO_PARTIAL;
  if (segment.target & TO_PARTIAL) spot.write(partials, sum);
  else spot.write(table, spot.read(table) + sum * scale);
}
