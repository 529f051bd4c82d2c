// Attention on tensor cores in f16, for heads of 32.
constexpr unsigned HEAD_DIM = 32;
#include "../f16.cuh"
#include "../tensor_cores/kernels.cuh"
