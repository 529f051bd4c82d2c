// Copies, casts and gathers. candle's kernels for these lack bf16 unless built for Ampere or later.
#pragma once
#include "common.cuh"

DEVICE Group load_either(const void* matrix, bool is_f32, size_t at, size_t left) {
  return is_f32 ? load(static_cast<const float*>(matrix) + at, left) : load(static_cast<const Real*>(matrix) + at, left);
}

// Each matrix is f32 or `Real`. With `ids`, row i of the target comes from row ids[i] of the source.
KERNEL copy_rows(const void* source, unsigned source_stride, unsigned source_is_f32, const unsigned* ids, void* target,
                 unsigned target_stride, unsigned target_is_f32, unsigned rows, unsigned width, unsigned add) {
  const Spot spot = own_spot(width);
  if (spot.row >= rows) return;
  const size_t left = width - spot.column, at = spot.row * target_stride + spot.column;
  Group values = load_either(source, source_is_f32, (ids ? ids[spot.row] : spot.row) * source_stride + spot.column, left);
  if (add) values = values + load_either(target, target_is_f32, at, left);
  if (target_is_f32) store(static_cast<float*>(target) + at, left, values);
  else store(static_cast<Real*>(target) + at, left, values);
}
