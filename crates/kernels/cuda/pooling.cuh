// Max and average pooling. The backward pass gathers, so each result has one owner.
#pragma once
#include "patches.cuh"

// With `chosen`, it takes the first of the largest values and notes its tap. Without, it takes the mean.
KERNEL pool(const Patches patches, const Real* input, Real* output, Real* chosen, unsigned rows) {
  const Spot spot = own_spot(patches.channels);
  if (spot.row >= rows) return;
  const Position patch = patch_at(patches, spot.row);
  const unsigned taps = count_taps(patches);
  Group result, winners = {};
  FOR_GROUP(i) result[i] = chosen ? -INFINITY : 0.f;
  for (unsigned tap = 0; tap < taps; ++tap) {
    const int row = source_row(patches, patch, tap);
    if (row < 0) continue;
    const Group values = spot.read_row(input, row);
    FOR_GROUP(i) {
      if (!chosen) {
        result[i] += values[i];
      } else if (values[i] > result[i]) {
        result[i] = values[i];
        winners[i] = tap;
      }
    }
  }
  spot.write(output, chosen ? result : result * (1.f / taps));
  if (chosen) spot.write(chosen, winners);
}

// Along one axis, the patches that have an input's place in them. It is tap `shifted` of patch 0.
struct Covering {
  int shifted, first, last;
};

DEVICE Covering covering(const Axis& axis, int at) {
  const int shifted = at - axis.offset;
  return {shifted, max(shifted - axis.taps + axis.stride, 0) / axis.stride, min(shifted / axis.stride, axis.count - 1)};
}

KERNEL pool_backward(const Patches patches, const Real* gradient, const Real* chosen, Real* result, unsigned rows) {
  const Spot spot = own_spot(patches.channels);
  if (spot.row >= rows) return;
  const Axis &depth = patches.axes[0], &height = patches.axes[1], &width = patches.axes[2];
  const Position input = position_in(spot.row, depth.length, height.length, width.length);
  const Covering times = covering(depth, input.at[0]), ys = covering(height, input.at[1]), xs = covering(width, input.at[2]);
  Group sum = {};
  for (int time = times.first; time <= times.last; ++time)
    for (int y = ys.first; y <= ys.last; ++y)
      for (int x = xs.first; x <= xs.last; ++x) {
        const unsigned row = target_row(patches, {input.item, {time, y, x}});
        const int tap = ((times.shifted - time * depth.stride) * height.taps + ys.shifted - y * height.stride) * width.taps +
                        xs.shifted - x * width.stride;
        const Group incoming = spot.read_row(gradient, row);
        const Group winners = chosen ? spot.read_row(chosen, row) : Group{};
        FOR_GROUP(i) if (!chosen || winners[i] == tap) sum[i] += incoming[i];
      }
  spot.write(result, chosen ? sum : sum * (1.f / count_taps(patches)));
}
