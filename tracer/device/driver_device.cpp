// The CUDA driver: the devices, the one context that serves them all, and looking entry points up
// by name.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string>

#include "tracer/device/attributes.h"
#include "tracer/device/device.h"
#include "tracer/device/driver_status.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

// The linker defines these around the generated stubs.
extern "C" const char __start_vramcast_stubs[];  // NOLINT
extern "C" const char __stop_vramcast_stubs[];   // NOLINT

namespace {

CUcontext primary_context() {
  static auto* const context = new_handle<CUcontext>();
  return context;
}

// Callers name an entry point without its version suffix.
void* entry_point(const char* name) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (self == nullptr || name == nullptr || std::strncmp(name, "cu", 2) != 0) return nullptr;
  const auto is_modelled = [](const void* function) {
    return function != nullptr &&
           (function < __start_vramcast_stubs || function >= __stop_vramcast_stubs);
  };
  void* plain = dlsym(self, name);
  void* revised = dlsym(self, (std::string(name) + "_v2").c_str());
  return !is_modelled(plain) && is_modelled(revised) ? revised : plain;
}

}  // namespace

extern "C" {

// NVRTC asks for the driver's private cache of compiled code, and does as well without. NVIDIA's
// own runtime needs its private tables, and only gets here if it was linked into the caller.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  const std::string path = caller.dli_fname == nullptr ? "a library" : caller.dli_fname;
  const std::string library = path.substr(path.rfind('/') + 1);
  if (!library.starts_with("libnvrtc")) {
    notice(vramcast::NoticeKind::kUnmodelled,
           "cuGetExportTable (for " + library +
               ", which has the CUDA runtime linked in statically; build it with `nvcc -cudart "
               "shared`, or trace on a real GPU)");
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetProcAddress(const char* name, void** function, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* status) {
  void* found = entry_point(name);
  reply(status,
        found != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return reply(function, found);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  void* found = entry_point(name);
  reply(status,
        found != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
  return reply(function, found) == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// CUDA 13's header no longer declares it.
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, flags, status);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  if (error == CUDA_SUCCESS) return reply(text, "no error");
  if (error == CUDA_ERROR_OUT_OF_MEMORY) return reply(text, "out of memory");
  return reply(text, error == CUDA_ERROR_NOT_SUPPORTED
                         ? "operation not supported by vramcast's virtual device"
                         : "invalid call to vramcast's virtual device");
}

CUresult cuGetErrorName(CUresult error, const char** name) { return cuGetErrorString(error, name); }

// The virtual driver logs nothing, so the callback is never called.
CUresult cuLogsRegisterCallback(CUlogsCallback /*callback*/, void* /*data*/,
                                CUlogsCallbackHandle* handle) {
  reply(handle, new_handle<CUlogsCallbackHandle>());
  return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle /*handle*/) { return CUDA_SUCCESS; }

CUresult cuInit(unsigned /*flags*/) {
  return card() != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) { return reply(version, driver_version()); }

CUresult cuDeviceGetCount(int* count) { return reply(count, visible_devices()); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return is_device(ordinal) ? reply(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const std::optional<int> found = attribute(which, device);
  return found ? reply(value, *found) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  if (card() == nullptr || !is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (name == nullptr || length <= 0) return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(name, static_cast<size_t>(length), "%s", card()->name.c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (uuid == nullptr) return CUDA_ERROR_INVALID_VALUE;
  write_uuid(uuid->bytes, device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  if (card() == nullptr || !is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
  return reply(bytes, card()->capacity_bytes);
}

// The primary context is always active, and current in every thread.
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return is_device(device) ? reply(context, primary_context()) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  reply(flags, 0);
  return reply(active, is_device(device) ? 1 : 0);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return reply(context, primary_context()); }

CUresult cuCtxSetCurrent(CUcontext context) {
  return context == nullptr || context == primary_context() ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxSetCurrent(context); }

CUresult cuCtxPopCurrent(CUcontext* context) {
  reply(context, primary_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return reply(device, current_device()); }

CUresult cuCtxSynchronize() {
  return synchronize_device() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuUserObjectCreate(CUuserObject* object, void* /*held*/, CUhostFn /*destroy*/,
                            unsigned /*references*/, unsigned /*flags*/) {
  return reply(object, new_handle<CUuserObject>());
}

CUresult cuStreamSynchronize(CUstream stream) {
  return synchronize_stream(stream) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cudaStreamCaptureStatus same_numbers = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &same_numbers);
  return reply(status, same_numbers);
}

}  // extern "C"
