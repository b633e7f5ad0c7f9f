// The CUDA runtime: errors, versions and the device.

#include <cstdio>
#include <utility>

#include "tracer/device/attributes.h"
#include "tracer/device/device.h"
#include "tracer/device/runtime_status.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {
thread_local cudaError_t last_error = cudaSuccess;
}  // namespace

cudaError_t vramcast::device::fail(cudaError_t error) { return last_error = error; }

extern "C" {

// Called by the generated stubs; see generate_stubs.py.
void vramcast_set_last_error(int error) { fail(static_cast<cudaError_t>(error)); }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

// The real runtime would start up to answer, and find no driver that it can use.
const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorNotSupported:
      return "operation not supported by vramcast's virtual device";
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorCapturedEvent:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    default:
      return "invalid call to vramcast's virtual device";
  }
}

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) { return answer(version, driver_version()); }

cudaError_t cudaGetDeviceCount(int* count) {
  answer(count, visible_devices());
  return succeed_if(card() != nullptr, cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  return card() != nullptr ? answer(device, current_device()) : fail(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int device) {
  if (!is_device(device)) return fail(cudaErrorInvalidDevice);
  current_device() = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  const std::optional<int> found = attribute(which, device);
  return found ? answer(value, *found) : fail(cudaErrorInvalidValue);
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  if (!is_device(device) || id == nullptr || length <= 0) return fail(cudaErrorInvalidValue);
  std::snprintf(id, static_cast<size_t>(length), kPciBusIdFormat, device);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return answer(can, 0);
}

cudaError_t cudaDeviceSynchronize() {
  return succeed_if(synchronize_device(), cudaErrorStreamCaptureUnsupported);
}

// With no profiler attached, these do nothing on hardware either.
cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // extern "C"
