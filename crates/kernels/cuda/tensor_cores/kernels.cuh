// Attention for Ampere and later, for the half type `Real` and heads of `HEAD_DIM`.
#pragma once
#include "long_backward.cuh"
#include "long_forward.cuh"
#include "short.cuh"
