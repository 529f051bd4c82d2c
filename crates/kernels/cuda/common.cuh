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
#define UNROLLED(i, count) _Pragma("unroll") for (unsigned i = 0; i < (count); ++i)
#define FOR_GROUP(i) UNROLLED(i, GROUP)
// The constraint of inline assembly for a thread's own register. amd.cuh has another.
#ifndef THREAD_REGISTER
#define THREAD_REGISTER "+r"
#endif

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

// A group as it lies in memory. A kernel that fetches several before it widens any has all those
// loads in flight at once.
template <class T> struct Stored {
  static constexpr unsigned WORDS = GROUP * sizeof(T) / sizeof(uint4);
  uint4 words[WORDS];

  __device__ Group widen() const {
    T elements[GROUP];
    memcpy(elements, words, sizeof elements);
    Group group;
    FOR_GROUP(i) group[i] = static_cast<float>(elements[i]);
    return group;
  }
};

// `source` must be aligned to 16 bytes.
template <class T> DEVICE Stored<T> fetch_whole(const T* source) {
  Stored<T> stored;
  UNROLLED(w, Stored<T>::WORDS) stored.words[w] = reinterpret_cast<const uint4*>(source)[w];
  return stored;
}

// `left` is how many elements the row has from `source` on. Those beyond it read as 0.
template <class T> DEVICE Stored<T> fetch(const T* source, size_t left) {
  if (is_wide(source, left)) return fetch_whole(source);
  T elements[GROUP];
  FOR_GROUP(i) elements[i] = i < left ? source[i] : static_cast<T>(0.f);
  Stored<T> stored;
  memcpy(stored.words, elements, sizeof elements);
  return stored;
}

template <class T> DEVICE Group load(const T* source, size_t left) { return fetch(source, left).widen(); }

template <class T> DEVICE void store_whole(T* target, const Group& group) {
  T elements[GROUP];
  FOR_GROUP(i) elements[i] = static_cast<T>(group[i]);
  Stored<T> stored;
  memcpy(stored.words, elements, sizeof elements);
  UNROLLED(w, Stored<T>::WORDS) reinterpret_cast<uint4*>(target)[w] = stored.words[w];
}

template <class T> DEVICE void store(T* target, size_t left, const Group& group) {
  if (is_wide(target, left)) {
    store_whole(target, group);
  } else {
    FOR_GROUP(i) if (i < left) target[i] = static_cast<T>(group[i]);
  }
}

// A group's row and column in a contiguous matrix.
struct Spot {
  size_t row;
  unsigned column, width;

  template <class T> __device__ Stored<T> fetch_row(const T* matrix, size_t other_row) const {
    return fetch(matrix + other_row * width + column, width - column);
  }
  template <class T> __device__ Group read(const T* matrix) const { return read_row(matrix, row); }
  template <class T> __device__ Group read_row(const T* matrix, size_t other_row) const {
    return fetch_row(matrix, other_row).widen();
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

DEVICE float dot(const Group& left, const Group& right) {
  float sum = 0;
  FOR_GROUP(i) sum += left[i] * right[i];
  return sum;
}

struct Sum {
  static constexpr float IDENTITY = 0.f;
  template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Max {
  static constexpr float IDENTITY = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the lanes whose numbers differ only in the bits from `first` up to `last`, which are
// powers of two. Each of them gets the result.
template <class T, class Combine> DEVICE T lanes_reduce(T value, Combine combine, unsigned first, unsigned last) {
#pragma unroll
  for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
    if (distance >= first && distance < last) value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  return value;
}

template <class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
  return lanes_reduce(value, combine, 1, WARP);
}

// Every thread of a block of whole warps must call it, and gets the result.
template <class Combine> DEVICE float block_reduce(float value, Combine combine) {
  __shared__ float of_warps[WARP];
  value = warp_reduce(value, combine);
  if (lane() == 0) of_warps[warp()] = value;
  __syncthreads();
  value = lane() < blockDim.x / WARP ? of_warps[lane()] : Combine::IDENTITY;
  __syncthreads();
  return warp_reduce(value, combine);
}
