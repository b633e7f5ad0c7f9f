// cuDNN and cuBLAS on a real GPU: each call is passed on, and its workspace reported. Memory that
// they take for their handles is part of the context, not the program's.

#include <cublasLt.h>
#include <cublas_api.h>

#include "tracer/preload/cudnn_backend.h"
#include "tracer/preload/listeners.h"
#include "tracer/preload/real_function.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

void report(vramcast::Library library, const void* workspace, size_t bytes) {
  const vramcast::DeviceObserver* listener = observer();
  if (listener == nullptr || InsideLibrary::now()) return;
  listener->library_call(library, nullptr, workspace, static_cast<std::int64_t>(bytes));
}

template <typename Status, typename... Parameters, typename... Arguments>
Status pass_on(Status (*function)(Parameters...), Status missing, Arguments... arguments) {
  const InsideLibrary inside;
  return function == nullptr ? missing : function(arguments...);
}

}  // namespace

std::unique_ptr<vramcast::CudnnLibrary> vramcast::device::open_cudnn() {
  return CudnnLibrary::from(
      [](const char* name) { return real_function<void*>({"libcudnn.so.9"}, name); });
}

cudnnStatus_t vramcast::device::run_plan(const CudnnLibrary& cudnn, cudnnHandle_t handle,
                                         cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t variant_pack) {
  return pass_on(cudnn.execute, CUDNN_STATUS_NOT_INITIALIZED, handle, plan, variant_pack);
}

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return pass_on(VRAMCAST_REAL("libcudnn", cudnnCreate), CUDNN_STATUS_NOT_INITIALIZED, handle);
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return pass_on(VRAMCAST_REAL("libcublas", cublasCreate_v2), CUBLAS_STATUS_NOT_INITIALIZED,
                 handle);
}

// PyTorch calls this ahead of each product.
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  report(vramcast::Library::kCublas, workspace, bytes);
  return pass_on(VRAMCAST_REAL("libcublas", cublasSetWorkspace_v2), CUBLAS_STATUS_NOT_INITIALIZED,
                 handle, workspace, bytes);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  report(vramcast::Library::kCublasLt, workspace, workspace_bytes);
  return pass_on(VRAMCAST_REAL("libcublasLt", cublasLtMatmul), CUBLAS_STATUS_NOT_INITIALIZED,
                 handle, product, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
                 algorithm, workspace, workspace_bytes, stream);
}

}  // extern "C"
