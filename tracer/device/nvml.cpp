// NVML: what PyTorch and the frameworks ask about the card and the memory in use.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "tracer/device/attributes.h"
#include "tracer/device/device.h"
#include "tracer/device/memory.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

template <typename Result, typename Value>
nvmlReturn_t tell(Result* result, Value value) {
  if (result == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *result = static_cast<Result>(value);
  return NVML_SUCCESS;
}

nvmlReturn_t tell_text(char* buffer, unsigned length, const std::string& text) {
  if (buffer == nullptr || length <= text.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(buffer, length, "%s", text.c_str());
  return NVML_SUCCESS;
}

// A handle is the device's index plus one. NVML counts the machine's devices, of which the runtime
// may show any; the figures of one that it does not show are those of the first.
int index_of(nvmlDevice_t device) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(device)) - 1;
}

int ordinal_of(nvmlDevice_t device) { return is_device(index_of(device)) ? index_of(device) : 0; }

bool exists(nvmlDevice_t device) {
  return card() != nullptr && index_of(device) >= 0 && index_of(device) < installed_devices();
}

template <typename Memory>
nvmlReturn_t tell_memory(nvmlDevice_t device, Memory* memory) {
  if (!exists(device) || memory == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  tell(&memory->total, card()->capacity_bytes);
  tell(&memory->free, free_bytes(ordinal_of(device)));
  return tell(&memory->used, memory->total - memory->free);
}

// Every version of the structure starts with these two fields, and there is only one entry.
template <typename Process>
nvmlReturn_t tell_processes(nvmlDevice_t device, unsigned* count, Process* processes) {
  if (!exists(device) || count == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  const bool has_room = *count >= 1 && processes != nullptr;
  *count = 1;
  if (!has_room) return NVML_ERROR_INSUFFICIENT_SIZE;
  tell(&processes->pid, ::getpid());
  return tell(&processes->usedGpuMemory,
              card()->unavailable_bytes + taken_bytes(ordinal_of(device)));
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }
nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t /*result*/) {
  return "not supported by vramcast's virtual device";
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return tell(version, driver_version());
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  return tell(version, driver_version());
}

// Of the first driver for CUDA 13.
nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return tell_text(version, length, "580.65.06");
}

// No kernel runs.
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return exists(device) ? tell(rates, nvmlUtilization_t{}) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) { return tell(count, installed_devices()); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= static_cast<unsigned>(installed_devices())) return NVML_ERROR_INVALID_ARGUMENT;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return tell(device, reinterpret_cast<nvmlDevice_t>(std::uintptr_t{index} + 1));
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  const char* bus = id == nullptr ? nullptr : std::strchr(id, ':');
  if (bus == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  return nvmlDeviceGetHandleByIndex_v2(std::strtoul(bus + 1, nullptr, 16), device);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return exists(device) ? tell_text(name, length, card()->name) : NVML_ERROR_INVALID_ARGUMENT;
}

// kUuid, as NVML spells it.
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (!exists(device)) return NVML_ERROR_INVALID_ARGUMENT;
  return tell_text(uuid, length,
                   std::string("GPU-7672616d-6361-7374-0000-00000000000") +
                       "0123456789abcdef"[index_of(device)]);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  if (uuid == nullptr || *uuid == '\0') return NVML_ERROR_INVALID_ARGUMENT;
  const char* last_digit = uuid + std::strlen(uuid) - 1;
  return nvmlDeviceGetHandleByIndex_v2(std::strtoul(last_digit, nullptr, 16), device);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  if (!exists(device)) return NVML_ERROR_INVALID_ARGUMENT;
  tell(major, card()->compute_capability / 10);
  return tell(minor, card()->compute_capability % 10);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return tell_memory(device, memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory != nullptr) memory->reserved = 0;
  return tell_memory(device, memory);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* processes) {
  return tell_processes(device, count, processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* processes) {
  return tell_processes(device, count, processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  return tell_processes(device, count, processes);
}

// PyTorch asks before it maps an expandable segment, and some releases take no refusal.
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t /*device*/, nvmlGpuFabricInfoV_t* fabric) {
  return tell(fabric == nullptr ? nullptr : &fabric->state, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED);
}

}  // extern "C"
