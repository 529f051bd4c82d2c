// Element-wise operations on two matrices, and rows scaled to one length.
#pragma once
#include "activation.cuh"
#include "norm.cuh"

// These agree with `Pointwise` in src/descriptors.rs.
enum Pointwise : unsigned { BLEND = 0, MULTIPLY = 1, APPLY_GELU = 2, GELU_BACKWARD = 3 };

KERNEL pointwise(const Real* source, Real* target, unsigned rows, unsigned width, unsigned operation, float keep,
                 float scale) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  const Group x = spot.read(source);
  Group result = operation == APPLY_GELU ? Group{} : spot.read(target);
  FOR_GROUP(i) {
    if (operation == BLEND) result[i] = keep * result[i] + scale * x[i];
    else if (operation == MULTIPLY) result[i] *= x[i];
    else if (operation == APPLY_GELU) result[i] = evaluate(GELU, x[i]).x;
    else result[i] *= evaluate(GELU, x[i]).y;
  }
  spot.write(target, result);
}

// A warp has a row. With `is_backward`, `target` holds the gradient of the scaled rows, and becomes the source's.
KERNEL unit_rows(const Real* source, Real* target, unsigned rows, unsigned width, float length, float least_length,
                 unsigned is_backward) {
  const size_t row = size_t(blockIdx.x) * BLOCK_WARPS + warp();
  if (row >= rows) return;
  float squares = 0, along = 0;
  FOR_LANE_SPOTS(spot, row, width) {
    const Group values = spot.read(source);
    squares += dot(values, values);
    if (is_backward) along += dot(values, spot.read(target));
  }
  const float inverse = 1 / fmaxf(sqrtf(warp_reduce(squares, Sum())), least_length);
  along = warp_reduce(along, Sum()) * inverse * inverse;
  FOR_LANE_SPOTS(spot, row, width) {
    const Group values = spot.read(source);
    spot.write(target, (is_backward ? spot.read(target) + values * -along : values) * (length * inverse));
  }
}
