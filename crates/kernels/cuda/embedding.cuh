// Embedding as a gather. Its backward pass is a segmented sum over the rows sorted by id.
#pragma once
#include "dropout.cuh"

KERNEL embed(const float* table, const unsigned* ids, float scale, const float* position_table,
             const unsigned* positions, Real* output, unsigned rows, unsigned width, Mask mask) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  Group values = spot.read_row(table, ids[spot.row]) * scale;
  if (position_table) values = values + spot.read_row(position_table, positions[spot.row]);
  spot.write(output, mask.apply(spot, values));
}

// Bucket b lists the rows that looked up ids[b]. One thread sums them all, which atomics would do
// in a different order on each run.
KERNEL embed_backward(const Real* gradient, const unsigned* ids, const unsigned* starts,
                      const unsigned* rows, float scale, float* table, unsigned buckets, unsigned width) {
  const Spot bucket = own_spot(width);
  if (bucket.row >= buckets) return;
  Group sum = {};
  for (unsigned member = starts[bucket.row]; member < starts[bucket.row + 1]; ++member)
    sum = sum + bucket.read_row(gradient, rows[member]);
  const Spot spot = {ids[bucket.row], bucket.column, width};
  spot.write(table, spot.read(table) + sum * scale);
}
