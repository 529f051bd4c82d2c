// The kernels with activations stored as f16.
#include "../f16.cuh"
#include "../kernels.cuh"
