// cuDNN's handle, the running of plans, and batch norm.

#include <array>

#include "tracer/device/cudnn_handle.h"
#include "tracer/device/device.h"
#include "tracer/device/streams.h"
#include "tracer/preload/cudnn_backend.h"
#include "tracer/preload/real_function.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

// Only the persistent mode, which PyTorch picks for channels-last tensors, has kernels that want
// memory of their own: every block that can be resident leaves two partial sums for each channel.
cudnnStatus_t batch_norm_workspace(cudnnBatchNormMode_t mode, cudnnTensorDescriptor_t input,
                                   size_t* bytes) {
  constexpr size_t kThreadsPerBlock = 256;
  constexpr size_t kChannelsPerBlock = 64;
  if (bytes == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  *bytes = 0;
  if (mode != CUDNN_BATCHNORM_SPATIAL_PERSISTENT) return CUDNN_STATUS_SUCCESS;
  std::array<int, CUDNN_DIM_MAX> sizes{};
  std::array<int, CUDNN_DIM_MAX> strides{};
  cudnnDataType_t type{};
  int rank = 0;
  const cudnnStatus_t status = VRAMCAST_REAL("libcudnn", cudnnGetTensorNdDescriptor)(
      input, sizes.size(), &type, &rank, sizes.data(), strides.data());
  const size_t channels =
      (sizes[1] + kChannelsPerBlock - 1) / kChannelsPerBlock * kChannelsPerBlock;
  const size_t blocks =
      card()->multiprocessors * card()->threads_per_multiprocessor / kThreadsPerBlock;
  *bytes = 2 * sizeof(float) * channels * blocks;
  return status;
}

}  // namespace

std::unique_ptr<vramcast::CudnnLibrary> vramcast::device::open_cudnn() {
  return card() == nullptr ? nullptr : CudnnLibrary::open("libcudnn.so.9", *card());
}

cudnnStatus_t vramcast::device::run_plan(const CudnnLibrary& /*cudnn*/, cudnnHandle_t handle,
                                         cudnnBackendDescriptor_t /*plan*/,
                                         cudnnBackendDescriptor_t /*variant_pack*/) {
  launch("cudnnBackendExecute", handle->stream);
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

// Called by the operations that generate_stubs.py lists.
cudnnStatus_t vramcast_cudnn_launch(cudnnHandle_t handle, const char* name) {
  if (handle == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  launch(name, handle->stream);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  // The real library would take our handle for one of its own.
  if (card() == nullptr || handle == nullptr || InsideLibrary::now()) {
    return CUDNN_STATUS_NOT_INITIALIZED;
  }
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (handle == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  if (handle == nullptr || stream == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t, cudnnTensorDescriptor_t input,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnActivationDescriptor_t, size_t* bytes) {
  return batch_norm_workspace(mode, input, bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t, cudnnTensorDescriptor_t input,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnActivationDescriptor_t, size_t* bytes) {
  return batch_norm_workspace(mode, input, bytes);
}

// Only a fused activation keeps anything for the backward pass, and PyTorch asks for none.
cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnActivationDescriptor_t,
    cudnnTensorDescriptor_t, size_t* bytes) {
  if (bytes == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
