// Wide loads and stores, and reductions in a fixed order. All arithmetic is f32.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

// These agree with src/gpu/launch.rs.
constexpr unsigned WARP = 32;
constexpr unsigned BLOCK_THREADS = 256;
constexpr unsigned BLOCK_WARPS = BLOCK_THREADS / WARP;
constexpr unsigned GROUP = 8;

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
#define DEVICE static __device__ __forceinline__
#define FOR_GROUP(i) _Pragma("unroll") for (unsigned i = 0; i < GROUP; ++i)

DEVICE unsigned lane() { return threadIdx.x % WARP; }
DEVICE unsigned warp() { return threadIdx.x / WARP; }

// Eight adjacent elements of a row: 16 bytes in f16 or bf16, and one call of Philox.
struct Group {
  float values[GROUP];
  __device__ float& operator[](unsigned i) { return values[i]; }
  __device__ float operator[](unsigned i) const { return values[i]; }
};

DEVICE bool is_wide(const void* address, size_t left) {
  return left >= GROUP && reinterpret_cast<uintptr_t>(address) % sizeof(uint4) == 0;
}

// `left` is how many elements the row has from `source` on. Those beyond it read as 0.
template <class T> DEVICE Group load(const T* source, size_t left) {
  Group group;
  if (is_wide(source, left)) {
    constexpr unsigned WORDS = GROUP * sizeof(T) / sizeof(uint4);
    uint4 words[WORDS];
    T stored[GROUP];
#pragma unroll
    for (unsigned w = 0; w < WORDS; ++w) words[w] = reinterpret_cast<const uint4*>(source)[w];
    memcpy(stored, words, sizeof stored);
    FOR_GROUP(i) group[i] = static_cast<float>(stored[i]);
  } else {
    FOR_GROUP(i) group[i] = i < left ? static_cast<float>(source[i]) : 0.f;
  }
  return group;
}

template <class T> DEVICE void store(T* target, size_t left, const Group& group) {
  if (is_wide(target, left)) {
    constexpr unsigned WORDS = GROUP * sizeof(T) / sizeof(uint4);
    uint4 words[WORDS];
    T stored[GROUP];
    FOR_GROUP(i) stored[i] = static_cast<T>(group[i]);
    memcpy(words, stored, sizeof stored);
#pragma unroll
    for (unsigned w = 0; w < WORDS; ++w) reinterpret_cast<uint4*>(target)[w] = words[w];
  } else {
    FOR_GROUP(i) if (i < left) target[i] = static_cast<T>(group[i]);
  }
}

// A group's row and column in a contiguous matrix.
struct Spot {
  size_t row;
  unsigned column, width;

  template <class T> __device__ Group read(const T* matrix) const { return read_row(matrix, row); }
  template <class T> __device__ Group read_row(const T* matrix, size_t other_row) const {
    return load(matrix + other_row * width + column, width - column);
  }
  // Shifts a matrix whose rows lie `stride` apart, so that `read` and `write` find this spot's row.
  template <class T> __device__ T* strided(T* matrix, unsigned stride) const { return matrix + row * (stride - width); }
  __device__ Group read_vector(const float* vector) const { return read_row(vector, 0); }
  template <class T> __device__ void write(T* matrix, const Group& group) const {
    store(matrix + row * width + column, width - column, group);
  }
};

// The spot of this thread, in a launch with one thread for each group.
DEVICE Spot own_spot(unsigned width) {
  const size_t index = size_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
  const unsigned groups = (width + GROUP - 1) / GROUP;
  return {index / groups, unsigned(index % groups) * GROUP, width};
}

DEVICE Group operator+(Group left, const Group& right) {
  FOR_GROUP(i) left[i] += right[i];
  return left;
}

DEVICE Group operator*(Group group, float factor) {
  FOR_GROUP(i) group[i] *= factor;
  return group;
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Every lane gets the result.
template <class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  return value;
}

// Every thread of a block of BLOCK_THREADS must call it, and gets the result.
template <class T, class Combine> DEVICE T block_reduce(T value, Combine combine) {
  __shared__ T of_warps[BLOCK_WARPS];
  value = warp_reduce(value, combine);
  if (lane() == 0) of_warps[warp()] = value;
  __syncthreads();
  value = of_warps[0];
#pragma unroll
  for (unsigned w = 1; w < BLOCK_WARPS; ++w) value = combine(value, of_warps[w]);
  __syncthreads();
  return value;
}
