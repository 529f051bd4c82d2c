// The kernels for any card, for the storage type `Real`. src/gpu/signatures.rs lists their parameters.
#pragma once
#include "activation.cuh"
#include "attention.cuh"
#include "cached_attention.cuh"
#include "copy.cuh"
#include "dropout.cuh"
#include "embedding.cuh"
#include "loss.cuh"
#include "norm.cuh"
#include "optimizer.cuh"
#include "ranking.cuh"
#include "sampling.cuh"
#include "sums.cuh"
