// cuSOLVER's dense solvers. generate_stubs.py lists them, and reads the sizes out of their queries.

#include <cusolverDn.h>

#include <algorithm>
#include <limits>
#include <string_view>

#include "tracer/device/library_handle.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

std::int64_t element_bytes(char letter, cudaDataType type) {
  if (letter == 'X') return type == CUDA_C_64F ? 16 : (type == CUDA_R_32F ? 4 : 8);
  return letter == 'Z' ? 16 : (letter == 'S' ? 4 : 8);
}

// The library does not say without a GPU. Its solvers work on a few copies of the matrix, padded
// to whole tiles, and on panels and buffers whose size is fixed.
std::int64_t elements_needed(std::string_view name, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kTile = 32;
  const auto padded = [](std::int64_t size) { return (size + kTile - 1) / kTile * kTile; };
  const std::int64_t matrix = padded(rows) * padded(columns);
  const auto is = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  constexpr std::int64_t kPanels = std::int64_t{96} << 10U;  // for each matrix of a batch
  const std::int64_t wide = padded(columns) * padded(columns);
  if (is("gesvda")) return 16 * matrix;  // it works in double precision
  if (is("ev") || is("svd")) return 6 * std::max(matrix, wide) + (is("evBatched") ? kPanels : 0);
  return is("mqr") ? 3 * matrix : 2 * std::max(matrix, wide);
}

}  // namespace

extern "C" {

cusolverStatus_t vramcast_cusolver_launch(cusolverDnHandle_t handle, const char* name) {
  return StreamHandle::with<cusolverStatus_t>(handle,
                                              [&](auto* own) { launch(name, own->stream); });
}

// In bytes for the entry points that take a type, and in elements for the rest.
std::int64_t vramcast_cusolver_workspace(const char* name, std::int64_t rows, std::int64_t columns,
                                         std::int64_t batch, cudaDataType type) {
  constexpr std::int64_t kFixedElements = std::int64_t{1} << 20U;
  notice(vramcast::NoticeKind::kApproximated, name);
  const char letter = name[std::string_view("cusolverDn").size()];
  const std::int64_t elements = batch * elements_needed(name, rows, columns) + kFixedElements;
  return letter == 'X' ? elements * element_bytes(letter, type)
                       : std::min<std::int64_t>(elements, std::numeric_limits<int>::max());
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  return StreamHandle::create<cusolverStatus_t>(handle);
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  return StreamHandle::with<cusolverStatus_t>(handle, [](auto* own) { delete own; });
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  return StreamHandle::with<cusolverStatus_t>(handle, [&](auto* own) { own->stream = stream; });
}

}  // extern "C"
