// rocBLAS's GEMMs over the simulator's cuBLAS. It refuses what rocBLAS would, and what would make a
// real one's bits differ from run to run.
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>

// The simulator's, declared here because CUDA's headers and HIP's cannot be included together.
extern "C" int cublasCreate_v2(void**), cublasDestroy_v2(void*), cublasSetStream_v2(void*, void*);
extern "C" int cublasGemmStridedBatchedEx(void*, int, int, int, int, int, const void*, const void*, int, int, long long, const void*,
                                          int, int, long long, const void*, void*, int, int, long long, int, int, int);

struct _rocblas_handle {
  void* real;
  rocblas_atomics_mode atomics = rocblas_atomics_allowed;
};

static rocblas_status status_of(int cublas) { return cublas ? rocblas_status_internal_error : rocblas_status_success; }

rocblas_status rocblas_create_handle(rocblas_handle* handle) { return status_of(cublasCreate_v2(&(*handle = new _rocblas_handle)->real)); }
rocblas_status rocblas_destroy_handle(rocblas_handle handle) { return status_of(cublasDestroy_v2(handle->real)); }
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) { return status_of(cublasSetStream_v2(handle->real, stream)); }
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode) {
  handle->atomics = mode;
  return rocblas_status_success;
}

// cuBLAS's numbers, and -1 for what it would refuse.
static int operation(rocblas_operation own) { return own == rocblas_operation_none ? 0 : own == rocblas_operation_transpose ? 1 : -1; }
static int data_type(rocblas_datatype own) {
  switch (own) {
    case rocblas_datatype_f32_r: return 0;
    case rocblas_datatype_f64_r: return 1;
    case rocblas_datatype_f16_r: return 2;
    case rocblas_datatype_bf16_r: return 14;
    default: return -1;
  }
}
static int compute_type(rocblas_datatype own) {
  switch (own) {
    case rocblas_datatype_f16_r: return 64;
    case rocblas_datatype_f32_r: return 68;
    case rocblas_datatype_f64_r: return 70;
    default: return -1;
  }
}

// The parentheses keep the header's macros of these names away.
rocblas_status (rocblas_gemm_strided_batched_ex)(
    rocblas_handle handle, rocblas_operation transpose_a, rocblas_operation transpose_b, rocblas_int m, rocblas_int n, rocblas_int k,
    const void* alpha, const void* a, rocblas_datatype a_type, rocblas_int lda, rocblas_stride stride_a, const void* b,
    rocblas_datatype b_type, rocblas_int ldb, rocblas_stride stride_b, const void* beta, const void* c, rocblas_datatype c_type,
    rocblas_int ldc, rocblas_stride stride_c, void* d, rocblas_datatype d_type, rocblas_int ldd, rocblas_stride stride_d,
    rocblas_int batches, rocblas_datatype compute, rocblas_gemm_algo algorithm, int32_t solution, uint32_t flags) {
  if (hipPeekAtLastError() != hipSuccess) return rocblas_status_internal_error;
  if (handle->atomics != rocblas_atomics_not_allowed) return rocblas_status_invalid_value;
  if (c != d || c_type != d_type || ldc != ldd || stride_c != stride_d) return rocblas_status_not_implemented;
  if (algorithm != rocblas_gemm_algo_standard || solution || flags) return rocblas_status_not_implemented;
  if (a_type != b_type || (c_type != a_type && c_type != compute)) return rocblas_status_not_implemented;
  return status_of(cublasGemmStridedBatchedEx(handle->real, operation(transpose_a), operation(transpose_b), m, n, k, alpha, a,
                                              data_type(a_type), lda, stride_a, b, data_type(b_type), ldb, stride_b, beta, d,
                                              data_type(d_type), ldd, stride_d, batches, compute_type(compute), -1));
}

rocblas_status (rocblas_gemm_ex)(
    rocblas_handle handle, rocblas_operation transpose_a, rocblas_operation transpose_b, rocblas_int m, rocblas_int n, rocblas_int k,
    const void* alpha, const void* a, rocblas_datatype a_type, rocblas_int lda, const void* b, rocblas_datatype b_type,
    rocblas_int ldb, const void* beta, const void* c, rocblas_datatype c_type, rocblas_int ldc, void* d, rocblas_datatype d_type,
    rocblas_int ldd, rocblas_datatype compute, rocblas_gemm_algo algorithm, int32_t solution, uint32_t flags) {
  return (rocblas_gemm_strided_batched_ex)(handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                           c, c_type, ldc, 0, d, d_type, ldd, 0, 1, compute, algorithm, solution, flags);
}
