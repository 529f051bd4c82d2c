// The kernels with activations stored as bf16.
#include "../bf16.cuh"
#include "../kernels.cuh"
