// The CUDA runtime: memory and copies.

#include <algorithm>
#include <cstdlib>

#include "tracer/device/device.h"
#include "tracer/device/memory.h"
#include "tracer/device/runtime_status.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (address == nullptr) return fail(cudaErrorInvalidValue);
  *address = bytes == 0 ? nullptr : allocate(bytes);
  return succeed_if(bytes == 0 || *address != nullptr, cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* address) {
  return succeed_if(address == nullptr || deallocate(address), cudaErrorInvalidValue);
}

// By default a stream's pool keeps nothing that is freed.
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(address, bytes);
}

cudaError_t cudaMallocFromPoolAsync(void** address, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return cudaMalloc(address, bytes);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  static auto* const only = new_handle<cudaMemPool_t>();
  return is_device(device) ? answer(pool, only) : fail(cudaErrorInvalidDevice);
}

cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned /*flags*/) {
  if (address == nullptr || bytes == 0) return fail(cudaErrorInvalidValue);
  *address = allocate_managed(bytes);
  return succeed_if(*address != nullptr, cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t /*stream*/) { return cudaFree(address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (card() == nullptr) return fail(cudaErrorNoDevice);
  if (free != nullptr) *free = static_cast<size_t>(free_bytes(current_device()));
  if (total != nullptr) *total = static_cast<size_t>(card()->capacity_bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  constexpr size_t kHostPageBytes = 4096;
  if (address == nullptr) return fail(cudaErrorInvalidValue);
  if (::posix_memalign(address, kHostPageBytes, std::max<size_t>(bytes, 1)) != 0) {
    return fail(cudaErrorMemoryAllocation);
  }
  pin(*address, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return cudaHostAlloc(address, bytes, 0);
}

cudaError_t cudaFreeHost(void* address) {
  if (address != nullptr && !unpin(address)) return fail(cudaErrorInvalidValue);
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  if (is_pinned(address)) return fail(cudaErrorHostMemoryAlreadyRegistered);
  pin(address, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  return succeed_if(unpin(address), cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  if (attributes == nullptr) return fail(cudaErrorInvalidValue);
  const std::optional<Range> range = device_range(address);
  const bool on_device = range.has_value();
  const bool pinned = is_pinned(address);
  attributes->type = pinned ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  attributes->device = pinned ? 0 : cudaInvalidDeviceId;
  if (on_device) {
    attributes->type = is_managed(address) ? cudaMemoryTypeManaged : cudaMemoryTypeDevice;
    attributes->device = range->device;
  }
  attributes->devicePointer = on_device || pinned ? const_cast<void*>(address) : nullptr;
  attributes->hostPointer =
      on_device && !is_managed(address) ? nullptr : const_cast<void*>(address);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (destination == nullptr || source == nullptr) return fail(cudaErrorInvalidValue);
  const bool to_device = device_range(destination).has_value();
  const bool from_device = device_range(source).has_value();
  // A copy to pageable memory waits for the stream.
  if (from_device && !to_device && !is_pinned(destination) && !synchronize_stream(stream)) {
    return fail(cudaErrorStreamCaptureUnsupported);
  }
  const char* towards_device = from_device ? "Memcpy DtoD" : "Memcpy HtoD";
  launch_transfer(to_device ? towards_device : "Memcpy DtoH", stream);
  if (from_device && to_device && framework() != nullptr) {
    const vramcast::Transfer moved = {capture_of(stream) ? nullptr : source, destination, bytes};
    framework()->transfer(&moved);
  } else {
    copy(destination, source, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(destination, source, bytes, kind, nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* destination, int /*to*/, const void* source, int /*from*/,
                                size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* destination, int byte, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (destination == nullptr) return fail(cudaErrorInvalidValue);
  launch_transfer("Memset", stream);
  fill(destination, byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemset(void* destination, int byte, size_t bytes) {
  return cudaMemsetAsync(destination, byte, bytes, nullptr);
}

}  // extern "C"
