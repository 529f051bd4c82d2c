// The geometry of convolutions and pooling on channels-last tensors.
#pragma once
#include "common.cuh"

// The twins of the structs in src/window.rs, which says what their fields are.
struct Axis {
  int length, count, stride, offset, taps, target_length, target_first, target_step;
};
struct Patches {
  Axis axes[3];
  unsigned items, groups, channels;
};
struct Filter {
  int first_tap, tap_steps[3];
  unsigned group_step, channel_step, column_step, columns;
};

struct Position {
  unsigned item;
  int at[3];
};

// Of a row in a tensor over grids of this size.
DEVICE Position position_in(unsigned row, unsigned depth, unsigned height, unsigned width) {
  const unsigned line = row / width, picture = line / height;
  return {picture / depth, {int(picture % depth), int(line % height), int(row % width)}};
}

DEVICE Position patch_at(const Patches& patches, unsigned row) {
  return position_in(row, patches.axes[0].count, patches.axes[1].count, patches.axes[2].count);
}

DEVICE Position tap_at(const Patches& patches, unsigned tap) {
  return position_in(tap, patches.axes[0].taps, patches.axes[1].taps, patches.axes[2].taps);
}

DEVICE unsigned count_taps(const Patches& patches) {
  return patches.axes[0].taps * patches.axes[1].taps * patches.axes[2].taps;
}

// The source's row under a patch's tap, or -1 in the padding.
DEVICE int source_row(const Patches& patches, const Position& patch, unsigned tap) {
  const Position place = tap_at(patches, tap);
  unsigned row = patch.item;
  bool is_inside = true;
  UNROLLED(a, 3) {
    const Axis& axis = patches.axes[a];
    const int at = patch.at[a] * axis.stride + axis.offset + place.at[a];
    is_inside &= at >= 0 && at < axis.length;
    row = row * axis.length + at;
  }
  return is_inside ? int(row) : -1;
}

DEVICE unsigned target_row(const Patches& patches, const Position& patch) {
  unsigned row = patch.item;
  UNROLLED(a, 3) {
    const Axis& axis = patches.axes[a];
    row = row * axis.target_length + axis.target_first + patch.at[a] * axis.target_step;
  }
  return row;
}
