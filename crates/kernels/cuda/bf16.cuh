// Makes bf16 the storage type.
#pragma once
#include <cuda_bf16.h>
using Real = __nv_bfloat16;
using RealPair = __nv_bfloat162;
#define REAL_NAME "bf16"
#define PAIR_OF __floats2bfloat162_rn
constexpr unsigned PAIR_OF_ONES = 0x3F803F80;
