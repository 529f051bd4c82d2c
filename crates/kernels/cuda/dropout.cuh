// Dropout by itself.
#pragma once
#include "mask.cuh"

KERNEL dropout(Real* values, unsigned rows, unsigned width, Mask mask) {
  const Spot spot = own_spot(width);
  if (spot.row < rows) spot.write(values, mask.apply(spot, spot.read(values)));
}
