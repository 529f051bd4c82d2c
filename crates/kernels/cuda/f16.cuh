// Makes f16 the storage type.
#pragma once
#include <cuda_fp16.h>
using Real = __half;
using RealPair = __half2;
#define REAL_NAME "f16"
#define PAIR_OF __floats2half2_rn
constexpr unsigned PAIR_OF_ONES = 0x3C003C00;
