// Attention on tensor cores in f16, for heads of 64.
constexpr unsigned HEAD_DIM = 64;
#include "../f16.cuh"
#include "../tensor_cores/kernels.cuh"
