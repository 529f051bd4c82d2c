// Fused Adam with decoupled weight decay, a moving average, and a grid-stride sum of squares, over flat buffers.
#pragma once
#include "common.cuh"

DEVICE size_t first_element() { return (size_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x) * GROUP; }

// A part of the flat buffers, as src/tables/spans.rs writes it.
struct Span {
  unsigned low, high, length;

  __device__ size_t start() const { return size_t(high) << 32 | low; }
};

KERNEL square_partials(const float* values, float* partials, size_t length) {
  float sum = 0;
  for (size_t at = first_element(); at < length; at += size_t(gridDim.x) * BLOCK_THREADS * GROUP) {
    const Group group = load(values + at, length - at);
    FOR_GROUP(i) sum += group[i] * group[i];
  }
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

KERNEL move_towards(float* average, const float* values, size_t length, float share) {
  const size_t at = first_element();
  if (at >= length) return;
  const Group value = load(values + at, length - at);
  Group mean = load(average + at, length - at);
  FOR_GROUP(i) mean[i] += (value[i] - mean[i]) * share;
  store(average + at, length - at, mean);
}

// With `spans`, each block takes one of them.
KERNEL adam(const Span* spans, float* weights, float* gradients, float* first, float* second, Real* half_weights,
            size_t length, float gradient_scale, float beta1, float one_minus_beta1, float beta2, float one_minus_beta2,
            float epsilon, float decay, float step_size) {
  size_t at = first_element();
  if (spans) {
    const Span span = spans[blockIdx.x];
    at = span.start() + threadIdx.x * GROUP;
    length = span.start() + span.length;
  }
  if (at >= length) return;
  const size_t left = length - at;
  const Group gradient = load(gradients + at, left) * gradient_scale;
  Group weight = load(weights + at, left), mean = load(first + at, left), square = load(second + at, left);
  FOR_GROUP(i) {
    mean[i] = mean[i] * beta1 + gradient[i] * one_minus_beta1;
    square[i] = square[i] * beta2 + gradient[i] * gradient[i] * one_minus_beta2;
    weight[i] = weight[i] - weight[i] * decay - mean[i] / (sqrtf(square[i]) + epsilon) * step_size;
  }
  store(weights + at, left, weight);
  store(first + at, left, mean);
  store(second + at, left, square);
  store(gradients + at, left, Group{});
  if (half_weights) store(half_weights + at, left, weight);
}
