// Stands between ferroseq and the driver or cuBLAS: it tells of calls on standard error, and fakes
// what a card does and the simulator does not.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define TELL(...) fprintf(stderr, "spy: " __VA_ARGS__)

static size_t setting(const char* name) { return getenv(name) ? strtoull(getenv(name), NULL, 10) : 0; }

static struct {
  char* start;
  size_t bytes;
} pinned[64];
static int pinned_count;

int cuMemHostAlloc(void** start, size_t bytes, unsigned flags) {
  const int status = REAL(cuMemHostAlloc)(start, bytes, flags);
  pinned[pinned_count].start = *start;
  pinned[pinned_count++].bytes = bytes;
  return status;
}

int cuMemcpyHtoDAsync_v2(uint64_t target, const void* source, size_t bytes, void* stream) {
  int is_pinned = 0;
  for (int i = 0; i < pinned_count; ++i) is_pinned |= (size_t)((const char*)source - pinned[i].start) < pinned[i].bytes;
  TELL("%s upload\n", is_pinned ? "pinned" : "pageable");
  return REAL(cuMemcpyHtoDAsync_v2)(target, source, bytes, stream);
}

// The pool holds SPY_IDLE bytes that nothing uses.
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  const int status = REAL(cuMemGetInfo_v2)(free, total);
  *free -= setting("SPY_IDLE");
  return status;
}

int cuMemPoolGetAttribute(void* pool, int attribute, uint64_t* value) {
  enum { RESERVED_MEM_CURRENT = 5 };
  const int status = REAL(cuMemPoolGetAttribute)(pool, attribute, value);
  if (attribute == RESERVED_MEM_CURRENT) *value += setting("SPY_IDLE");
  return status;
}

int cuMemPoolTrimTo(void* pool, size_t bytes) {
  TELL("trim\n");
  return REAL(cuMemPoolTrimTo)(pool, bytes);
}

int cublasSetMathMode(void* handle, int mode) {
  TELL("math mode %d\n", mode);
  return REAL(cublasSetMathMode)(handle, mode);
}

int cublasSetWorkspace_v2(void* handle, void* workspace, size_t bytes) {
  TELL("workspace of %zu MiB\n", bytes >> 20);
  return REAL(cublasSetWorkspace_v2)(handle, workspace, bytes);
}

// As it does once the GPU has failed.
int cublasDestroy_v2(void* handle) { return 14; }

// The call numbered SPY_FAILING_GEMM finds no memory to load its kernel.
int cublasGemmEx(void* handle, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha, const void* a,
                 int a_type, int lda, const void* b, int b_type, int ldb, const void* beta, void* c, int c_type, int ldc,
                 int compute, int algorithm) {
  enum { EXECUTION_FAILED = 13 };
  static size_t calls;
  // What cuBLAS's manual asks of halves for the tensor cores.
  const int sides = (transpose_a ? k : m) | (transpose_b ? n : k) | m | lda | ldb | ldc;
  TELL("%s GEMM\n", sides % 8 || ((uintptr_t)a | (uintptr_t)b | (uintptr_t)c) % 16 ? "odd" : "aligned");
  if (++calls == setting("SPY_FAILING_GEMM")) return EXECUTION_FAILED;
  return REAL(cublasGemmEx)(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                            c_type, ldc, compute, algorithm);
}
