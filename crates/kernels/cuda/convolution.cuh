// Convolution as im2col in chunks: these kernels stand on both sides of cuBLAS's GEMM.
// Each group's patches have `k` columns, a tap's channels after the other's and then zeros.
#pragma once
#include "patches.cuh"

KERNEL unfold(const Patches patches, const Real* source, Real* chunk, unsigned first_row, unsigned rows, unsigned k) {
  const Spot spot = own_spot(patches.groups * k);
  if (spot.row >= rows) return;
  const Position patch = patch_at(patches, first_row + spot.row);
  const unsigned channels = patches.channels, taps = count_taps(patches), column = spot.column % k;
  const size_t width = patches.groups * channels;
  source += spot.column / k * channels;
  Group values = {};
  if (channels % GROUP == 0) {
    const int row = source_row(patches, patch, column / channels);
    if (row >= 0) values = load(source + row * width + column % channels, GROUP);
  } else {
    FOR_GROUP(i) {
      const unsigned tap = (column + i) / channels;
      const int row = tap < taps ? source_row(patches, patch, tap) : -1;
      if (row >= 0) values[i] = static_cast<float>(source[row * width + (column + i) % channels]);
    }
  }
  spot.write(chunk, values);
}

// Moves the results of a chunk to their rows. `bias` may be null.
KERNEL place_results(const Patches patches, const Real* results, const Real* bias, Real* target, unsigned first_row,
                     unsigned rows, unsigned width, unsigned add) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  const Spot place = {target_row(patches, patch_at(patches, first_row + spot.row)), spot.column, width};
  Group values = spot.read(results);
  if (bias) values = values + spot.read_row(bias, 0);
  if (add) values = values + place.read(target);
  place.write(target, values);
}

// Where a spot of the [groups * k, columns] filters lies in the weight, or -1 among the zeros.
DEVICE int weight_offset(const Patches& patches, const Filter& filter, const Spot& spot, unsigned k) {
  const unsigned group = unsigned(spot.row) / k, row = unsigned(spot.row) % k, tap = row / patches.channels;
  if (tap >= count_taps(patches)) return -1;
  const Position place = tap_at(patches, tap);
  int offset = filter.first_tap;
  UNROLLED(a, 3) offset += place.at[a] * filter.tap_steps[a];
  return offset + group * filter.group_step + row % patches.channels * filter.channel_step + spot.column * filter.column_step;
}

KERNEL arrange_filters(const Patches patches, const Filter filter, const float* weight, Real* filters, unsigned k) {
  const Spot spot = own_spot(filter.columns);
  if (spot.row >= patches.groups * k) return;
  const int offset = weight_offset(patches, filter, spot, k);
  Group values = {};
  FOR_GROUP(i) if (offset >= 0 && spot.column + i < filter.columns) values[i] = weight[offset + i * filter.column_step];
  spot.write(filters, values);
}

// The way back, for a gradient.
KERNEL add_filter_sums(const Patches patches, const Filter filter, const float* sums, float* total, unsigned k) {
  const Spot spot = own_spot(filter.columns);
  if (spot.row >= patches.groups * k) return;
  const int offset = weight_offset(patches, filter, spot, k);
  const Group values = spot.read(sums);
  FOR_GROUP(i) if (offset >= 0 && spot.column + i < filter.columns) total[offset + i * filter.column_step] += values[i];
}
