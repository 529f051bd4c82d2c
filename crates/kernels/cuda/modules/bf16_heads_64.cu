// Attention on tensor cores in bf16, for heads of 64.
constexpr unsigned HEAD_DIM = 64;
#include "../bf16.cuh"
#include "../tensor_cores/kernels.cuh"
