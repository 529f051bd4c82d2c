// All that hipRTC needs beside the kernels' own text, ferroseq's and candle's alike. It stands for
// each of CUDA's and C++'s headers that they include.
#pragma once

// A wave of 64 lanes holds two of the kernels' warps, and a shuffle stays within one of them.
#define __shfl_xor_sync(lanes, value, distance, ...) __shfl_xor(value, distance, 32)
// "r" would be a register that the whole wave shares.
#define THREAD_REGISTER "+v"
// Of a row of logits. In a block of 1,024, a thread of gfx906 has only 64 registers.
#define KEPT_BYTES 32

// These are macros because HIP 6 has typedefs of some, and HIP 7 of none.
#define uint8_t __UINT8_TYPE__
#define int16_t __INT16_TYPE__
#define int32_t __INT32_TYPE__
#define uint32_t __UINT32_TYPE__
#define int64_t __INT64_TYPE__
#define uintptr_t __UINTPTR_TYPE__
using size_t = decltype(sizeof 0);
#undef INFINITY
#define INFINITY __builtin_huge_valf()

// HIP's uint4 is a class, an array of which clang cannot always copy, and its memcpy is a loop over
// bytes. With those, LLVM 19 also crashed in one compilation of fifty.
using FourWords = unsigned __attribute__((ext_vector_type(4)));
#define uint4 FourWords
#define memcpy __builtin_memcpy

// bf16 is only stored. It rounds to the nearest even, and a NaN stays one.
struct __nv_bfloat16 {
  unsigned short bits;

  __nv_bfloat16() = default;
  __device__ __nv_bfloat16(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};
// Only attention on tensor cores has pairs.
struct __nv_bfloat162;

// The rest is for candle. As on a Turing card, it then has only casts for bf16.
#define CUDA_VERSION 13000
#define __CUDA_ARCH__ 750
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#undef assert
#define assert(condition) ((condition) ? void() : __builtin_trap())
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT1_2 0.7071067811865476

namespace cuda::std {
template <class Integer> struct numeric_limits {
  __device__ static Integer lowest() { return Integer(-1) < 0 ? Integer(1ull << (8 * sizeof(Integer) - 1)) : 0; }
  __device__ static Integer max() { return ~lowest(); }
};
}

// candle's source names these in kernels that ferroseq never launches.
struct __nv_fp8_e4m3 {
  unsigned char __x;
  __device__ __nv_fp8_e4m3(float) { __builtin_trap(); }
};
#define __nv_cvt_fp8_to_halfraw(...) __half()
__device__ unsigned short atomicCAS(unsigned short*, unsigned short, unsigned short);
// A template gives way to the one that later versions of HIP have.
template <class = void> __device__ void atomicAdd(__half*, __half) { __builtin_trap(); }
