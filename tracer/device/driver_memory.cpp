// The CUDA driver: memory, including the calls behind PyTorch's expandable segments.

#include <map>
#include <memory>
#include <vector>

#include "tracer/device/device.h"
#include "tracer/device/driver_status.h"
#include "tracer/device/memory.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

// It goes back to the device once its handle is released and it is mapped nowhere.
class PhysicalMemory {
 public:
  PhysicalMemory(int device, size_t bytes) : device_(device), bytes_(bytes) {}
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory() { return_capacity(device_, bytes_); }

 private:
  int device_;
  size_t bytes_;
};

struct Holders {
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<PhysicalMemory>> by_handle;
  std::map<CUdeviceptr, std::shared_ptr<PhysicalMemory>> by_address;
};

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUresult reply_address(CUdeviceptr* result, const void* address) {
  if (address == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  return reply(result, reinterpret_cast<std::uintptr_t>(address));
}

CUresult check_range(CUdeviceptr address, size_t bytes) {
  const std::optional<Range> range = device_range(pointer(address));
  const bool inside = range && pointer(address + bytes) <= range->start + range->bytes;
  return inside ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return bytes == 0 ? CUDA_ERROR_INVALID_VALUE : reply_address(address, allocate(bytes));
}

CUresult cuMemFree(CUdeviceptr address) {
  return deallocate(pointer(address)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream /*stream*/) {
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream /*stream*/) { return cuMemFree(address); }

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  return bytes == 0 ? CUDA_ERROR_INVALID_VALUE : reply_address(address, allocate_managed(bytes));
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  reply(free, free_bytes(current_device()));
  return cuDeviceTotalMem(total, 0);
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  const std::optional<Range> range = device_range(pointer(address));
  if (!range) return CUDA_ERROR_NOT_FOUND;
  reply_address(start, range->start);
  reply(bytes, range->bytes);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  const std::optional<Range> range = device_range(pointer(address));
  const bool on_device = range.has_value();
  if (!on_device && !is_pinned(pointer(address))) return CUDA_ERROR_INVALID_VALUE;
  switch (which) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return reply(static_cast<CUdeviceptr*>(value), address);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return reply(static_cast<unsigned*>(value),
                   on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return reply(static_cast<int*>(value), on_device ? range->device : 0);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return cuCtxGetCurrent(static_cast<CUcontext*>(value));
    default:
      notice(vramcast::NoticeKind::kUnmodelled,
             "cuPointerGetAttribute(" + std::to_string(which) + ")");
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* /*kind*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return reply(granularity, kPageBytes);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  return reply_address(address, reserve_addresses(bytes));
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  return release_addresses(pointer(address)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* kind, unsigned long long /*flags*/) {
  if (handle == nullptr || kind == nullptr || bytes == 0 || bytes % kPageBytes != 0)
    return CUDA_ERROR_INVALID_VALUE;
  if (!take_capacity(kind->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = new_handle_value();
  Locked<Holders>()->by_handle[*handle] =
      std::make_shared<PhysicalMemory>(kind->location.id, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto released = Locked<Holders>()->by_handle.extract(handle);
  return released.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// Reserved addresses can already be read and written, so there is nothing to allow.
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  if (const CUresult status = check_range(address, bytes); status != CUDA_SUCCESS) return status;
  const Locked<Holders> holders;
  const auto held = holders->by_handle.find(handle);
  const bool is_mapped =
      held != holders->by_handle.end() && holders->by_address.emplace(address, held->second).second;
  return is_mapped ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return check_range(address, bytes);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  if (const CUresult status = check_range(address, bytes); status != CUDA_SUCCESS) return status;
  discard_contents(pointer(address), bytes);
  std::vector<std::shared_ptr<PhysicalMemory>> unmapped;  // until the lock is let go
  const Locked<Holders> holders;
  auto& mapped = holders->by_address;
  for (auto one = mapped.lower_bound(address); one != mapped.end() && one->first < address + bytes;
       one = mapped.erase(one)) {
    unmapped.push_back(one->second);
  }
  return CUDA_SUCCESS;
}

}  // extern "C"
