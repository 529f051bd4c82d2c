// Attention on tensor cores in bf16, for heads of 32.
constexpr unsigned HEAD_DIM = 32;
#include "../bf16.cuh"
#include "../tensor_cores/kernels.cuh"
