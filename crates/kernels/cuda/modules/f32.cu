// The kernels with activations stored as f32.
using Real = float;
#include "../kernels.cuh"
