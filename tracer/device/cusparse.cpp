// cuSPARSE's products of a sparse and a dense operand, and its conversions. Descriptors need no
// GPU, and are left to the real library. Calls whose result's size depends on values are refused.

#include <cusparse.h>

#include "tracer/device/library_handle.h"
#include "tracer/preload/real_function.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

// The library does not say without a GPU. This is room for an index to each element and row.
cusparseStatus_t buffer_for(const char* name, std::int64_t indices, size_t* bytes) {
  constexpr size_t kFixedBytes = size_t{64} << 10U;
  if (bytes == nullptr) return CUSPARSE_STATUS_INVALID_VALUE;
  notice(vramcast::NoticeKind::kApproximated, name);
  *bytes = static_cast<size_t>(indices) * sizeof(std::int64_t) + kFixedBytes;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t buffer_for(const char* name, cusparseConstSpMatDescr_t matrix, size_t* bytes) {
  const auto get_size = VRAMCAST_REAL("libcusparse", cusparseSpMatGetSize);
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t elements = 0;
  if (get_size == nullptr || get_size(matrix, &rows, &columns, &elements) != 0) {
    return CUSPARSE_STATUS_INVALID_VALUE;
  }
  return buffer_for(name, rows + elements, bytes);
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

cusparseStatus_t vramcast_cusparse_launch(cusparseHandle_t handle, const char* name) {
  return StreamHandle::with<cusparseStatus_t>(handle,
                                              [&](auto* own) { launch(name, own->stream); });
}

cusparseStatus_t cusparseCreate(cusparseHandle_t* handle) {
  return StreamHandle::create<cusparseStatus_t>(handle);
}

cusparseStatus_t cusparseDestroy(cusparseHandle_t handle) {
  return StreamHandle::with<cusparseStatus_t>(handle, [](auto* own) { delete own; });
}

cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
  return StreamHandle::with<cusparseStatus_t>(handle, [&](auto* own) { own->stream = stream; });
}

cusparseStatus_t cusparseSetPointerMode(cusparseHandle_t handle, cusparsePointerMode_t) {
  return StreamHandle::with<cusparseStatus_t>(handle, [](auto*) {});
}

cusparseStatus_t cusparseSpMV_bufferSize(cusparseHandle_t, cusparseOperation_t, const void*,
                                         cusparseConstSpMatDescr_t matrix,
                                         cusparseConstDnVecDescr_t, const void*,
                                         cusparseDnVecDescr_t, cudaDataType, cusparseSpMVAlg_t,
                                         size_t* bytes) {
  return buffer_for("cusparseSpMV_bufferSize", matrix, bytes);
}

cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t, cusparseOperation_t, cusparseOperation_t,
                                         const void*, cusparseConstSpMatDescr_t matrix,
                                         cusparseConstDnMatDescr_t, const void*,
                                         cusparseDnMatDescr_t, cudaDataType, cusparseSpMMAlg_t,
                                         size_t* bytes) {
  return buffer_for("cusparseSpMM_bufferSize", matrix, bytes);
}

cusparseStatus_t cusparseSDDMM_bufferSize(cusparseHandle_t, cusparseOperation_t,
                                          cusparseOperation_t, const void*,
                                          cusparseConstDnMatDescr_t, cusparseConstDnMatDescr_t,
                                          const void*, cusparseSpMatDescr_t matrix, cudaDataType,
                                          cusparseSDDMMAlg_t, size_t* bytes) {
  return buffer_for("cusparseSDDMM_bufferSize", matrix, bytes);
}

// A sort keeps two copies of its keys and their places.
cusparseStatus_t cusparseXcoosort_bufferSizeExt(cusparseHandle_t, int rows, int, int elements,
                                                const int*, const int*, size_t* bytes) {
  return buffer_for("cusparseXcoosort_bufferSizeExt", rows + std::int64_t{3} * elements, bytes);
}

cusparseStatus_t cusparseXcsrsort_bufferSizeExt(cusparseHandle_t, int rows, int, int elements,
                                                const int*, const int*, size_t* bytes) {
  return buffer_for("cusparseXcsrsort_bufferSizeExt", rows + std::int64_t{3} * elements, bytes);
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
