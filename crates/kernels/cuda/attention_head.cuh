// What every attention kernel is given, and one head of one sentence in it.
#pragma once
#include "mask.cuh"

constexpr unsigned ATTENTION_THREADS = 128, ATTENTION_WARPS = ATTENTION_THREADS / WARP;

// These three are the twins of `Strided`, `AttentionArgument` and `GradientsArgument` in
// src/gpu/arguments.rs.
template <class T> struct Strided {
  T* start;
  unsigned stride;
};

struct Attention {
  Strided<const Real> queries, keys, values;
  Strided<Real> output;
  const unsigned *query_spans, *key_spans;
  // [tokens, heads]. The kernels for tensor cores keep it in base 2.
  float* logsumexp;
  // The dropout mask of the long sentences: see `LongBlock` in tensor_cores/tiles.cuh.
  unsigned* keep_bits;
  unsigned keep_words, keep_rows;
  // A run of sentences goes to the kernels for long ones, and the rest to those for short ones.
  unsigned first_long, long_count, short_count;
  unsigned heads, head_dim, causal;
  float scale;
  Mask mask;
};

struct Gradients {
  Strided<const Real> output;
  Strided<Real> queries, keys, values;
  // [tokens, heads]: FlashAttention's D = dO . O.
  float* deltas;
  // Only on tensor cores: partial column sums of the queries' gradient, and of the keys' and
  // values' side by side. Each short sentence has a row, and after them each block of a long one.
  float *query_partials, *key_partials;
};

// One head's columns of a sentence's rows, or of the rest of them.
template <class T> struct HeadRows {
  T* start;
  unsigned stride, count, head_dim;

  __device__ HeadRows from(unsigned row) const { return {start + size_t(row) * stride, stride, count - row, head_dim}; }
  __device__ T& at(unsigned row, unsigned column) const { return start[size_t(row) * stride + column]; }
};
using Input = HeadRows<const Real>;
using Output = HeadRows<Real>;

struct Head {
  unsigned first_query, queries, first_key, keys;
  unsigned head, heads, head_dim;
  bool causal;

  __device__ Head(const Attention& attention, unsigned sentence, unsigned head, unsigned head_dim)
      : first_query(attention.query_spans[2 * sentence]), queries(attention.query_spans[2 * sentence + 1]),
        first_key(attention.key_spans[2 * sentence]), keys(attention.key_spans[2 * sentence + 1]),
        head(head), heads(attention.heads), head_dim(head_dim), causal(attention.causal) {}

  template <class T> __device__ HeadRows<T> query_rows(Strided<T> matrix) const {
    return {matrix.start + size_t(first_query) * matrix.stride + head * head_dim, matrix.stride, queries, head_dim};
  }
  template <class T> __device__ HeadRows<T> key_rows(Strided<T> matrix) const {
    return {matrix.start + size_t(first_key) * matrix.stride + head * head_dim, matrix.stride, keys, head_dim};
  }
  // The index of a query's entry in a [tokens, heads] matrix.
  __device__ size_t entry(unsigned query) const { return size_t(first_query + query) * heads + head; }
  // No query before `query_end` sees a key from here on.
  __device__ unsigned key_end(unsigned query_end) const { return causal ? min(keys, query_end) : keys; }
  __device__ bool sees(unsigned query, unsigned key) const { return query < queries && key < key_end(query + 1); }
};
