// Muon around its batched GEMMs. A row of at most a warp's worth of blocks strides through each matrix.
#pragma once
#include "optimizer.cuh"

// Calls `use` with where each of this thread's groups lies in the flat buffers and in the batch,
// and with the elements that are left from there.
template <class Use> DEVICE void for_own_groups(const Span* spans, Use use) {
  const Span span = spans[blockIdx.y];
  for (size_t at = first_element(); at < span.length; at += size_t(gridDim.x) * BLOCK_THREADS * GROUP)
    use(span.start() + at, size_t(blockIdx.y) * span.length + at, span.length - at);
}

// Leaves the Nesterov direction in the gradient's place, and each block's sum of its squares.
KERNEL muon_momentum(const Span* spans, float* gradients, float* momentum, float* squares, float gradient_scale,
                     float pull) {
  float sum = 0;
  for_own_groups(spans, [&](size_t at, size_t, size_t left) {
    Group direction = load(gradients + at, left) * gradient_scale, mean = load(momentum + at, left);
    FOR_GROUP(i) {
      mean[i] += (direction[i] - mean[i]) * pull;
      direction[i] = mean[i] + (direction[i] - mean[i]) * pull;
    }
    store(momentum + at, left, mean);
    store(gradients + at, left, direction);
    sum += dot(direction, direction);
  });
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) squares[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

KERNEL muon_normalize(const Span* spans, float* gradients, const float* squares, Real* directions, float least_norm) {
  const float own = lane() < gridDim.x ? squares[blockIdx.y * gridDim.x + lane()] : 0.f;
  const float scale = 1.f / fmaxf(sqrtf(warp_reduce(own, Sum())), least_norm);
  for_own_groups(spans, [&](size_t at, size_t in_batch, size_t left) {
    store(directions + in_batch, left, load(gradients + at, left) * scale);
    store(gradients + at, left, Group{});
  });
}

// Turns the square of each Gram matrix G into a + b G + c G^2.
KERNEL muon_polynomial(const Real* grams, Real* squared, unsigned count, unsigned side, float a, float b, float c) {
  const Spot spot = own_spot(side * side);
  if (spot.row >= count) return;
  Group sum = spot.read(grams) * b + spot.read(squared) * c;
  FOR_GROUP(i) if ((spot.column + i) % (side + 1) == 0) sum[i] += a;
  spot.write(squared, sum);
}

KERNEL muon_subtract(const Span* spans, const Real* updates, float* weights, Real* half_weights, float decay,
                     float step_size) {
  for_own_groups(spans, [&](size_t at, size_t in_batch, size_t left) {
    const Group update = load(updates + in_batch, left);
    Group weight = load(weights + at, left);
    FOR_GROUP(i) weight[i] = weight[i] - weight[i] * decay - update[i] * step_size;
    store(weights + at, left, weight);
    if (half_weights) store(half_weights + at, left, weight);
  });
}
