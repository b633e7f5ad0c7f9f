#include "tracer/cudnn/cudnn_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <string>

namespace vramcast {
namespace {

constexpr size_t kFirstDeviceless = 90800;

// Past this, cuDNN still answers, but with a handful of generic engines that no card would use.
std::int64_t oldest_compute_capability(size_t version) {
  constexpr size_t kDroppedVolta = 91100;
  return version >= kDroppedVolta ? 75 : 50;
}

// The keys are those that cuDNN writes for a real device. Newer releases need more of them, and
// older ones ignore what they do not know.
std::string describe(const Card& card) {
  std::string json = R"({"deviceName":"virtual","maxBlockSize":[1024,1024,64],)"
                     R"("maxGridSize":[2147483647,65535,65535])";
  const std::initializer_list<std::pair<const char*, std::int64_t>> numbers = {
      {"deviceVer", card.compute_capability * 10},
      {"multiProcessorCount", card.multiprocessors},
      {"smCountOrigin", 0},
      {"warpSize", 32},
      {"maxThreadsPerBlock", 1024},
      {"maxThreadsPerSM", card.threads_per_multiprocessor},
      {"maxCtasPerSM", card.blocks_per_multiprocessor},
      {"regsPerBlock", 65536},
      {"maxRegistersPerSM", 65536},
      {"maxSharedMemoryPerBlock", 49152},
      {"maxSharedMemoryPerBlockOptin", card.shared_bytes_per_block},
      {"reservedSharedMemoryPerBlock", card.reserved_shared_bytes()},
      {"oversizedSharedMemoryPerBlock", 0},
      {"totalGlobalMem", card.capacity_bytes},
      {"l2CacheSize", card.l2_bytes},
      {"smClockRateKHz", card.clock_khz},
      {"memClockRateKHz", card.memory_clock_khz},
      {"memoryBusWidth", card.memory_bus_bits},
      {"supportCoopLaunch", 1},
      {"isTccDriver", 0},
      {"pciDeviceId", 0},
      {"cudaDeviceId", 0},
      {"driverVer", CUDART_VERSION}};
  for (const auto& [key, number] : numbers) {
    json.append(",\"").append(key).append("\":").append(std::to_string(number));
  }
  return json + "}";
}

}  // namespace

std::unique_ptr<CudnnLibrary> CudnnLibrary::from(const std::function<void*(const char*)>& find) {
  const auto load = [&]<typename Function>(const char* name, Function& function) {
    return (function = reinterpret_cast<Function>(find(name))) != nullptr;
  };
  auto cudnn = std::make_unique<CudnnLibrary>();
  decltype(&cudnnGetVersion) get_version = nullptr;
  if (!load("cudnnGetVersion", get_version) ||
      !load("cudnnBackendCreateDescriptor", cudnn->create_) ||
      !load("cudnnBackendSetAttribute", cudnn->set_) ||
      !load("cudnnBackendExecute", cudnn->execute) ||
      !load("cudnnBackendGetAttribute", cudnn->get) ||
      !load("cudnnBackendFinalize", cudnn->finalize) ||
      !load("cudnnBackendDestroyDescriptor", cudnn->destroy)) {
    return nullptr;
  }
  cudnn->version = get_version();
  return cudnn;
}

std::unique_ptr<CudnnLibrary> CudnnLibrary::open(const char* library, const Card& card) {
  void* handle = dlopen(library, RTLD_LAZY);
  if (handle == nullptr) return nullptr;
  std::unique_ptr<CudnnLibrary> cudnn = from([&](const char* name) { return dlsym(handle, name); });
  if (!cudnn || cudnn->version < kFirstDeviceless) return nullptr;

  Card described = card;
  described.compute_capability =
      std::max(card.compute_capability, oldest_compute_capability(cudnn->version));
  cudnn->answers_for_neighbour = described.compute_capability != card.compute_capability;
  if (cudnn->answers_for_neighbour) {
    constexpr std::int64_t kTuringSharedBytes = 65536;
    described.shared_bytes_per_block = kTuringSharedBytes;
  }
  const std::string json = describe(described);
  const auto length = static_cast<std::int64_t>(json.size() + 1);
  if (cudnn->create_(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &cudnn->description_) != 0 ||
      cudnn->set(cudnn->description_, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                 length, json.c_str()) != 0 ||
      cudnn->finalize(cudnn->description_) != 0) {
    return nullptr;
  }
  return cudnn;
}

cudnnStatus_t CudnnLibrary::create(cudnnBackendDescriptorType_t type,
                                   cudnnBackendDescriptor_t* created) const {
  const cudnnStatus_t status = create_(type, created);
  if (status != CUDNN_STATUS_SUCCESS || description_ == nullptr) return status;
  const auto describe_to = [&](cudnnBackendAttributeName_t attribute) {
    return set(*created, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &description_);
  };
  switch (type) {
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return describe_to(CUDNN_ATTR_ENGINE_DEVICEPROP);
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return describe_to(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return describe_to(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    default:
      return status;
  }
}

cudnnStatus_t CudnnLibrary::set(cudnnBackendDescriptor_t descriptor,
                                cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                std::int64_t count, const void* values) const {
  if (type == CUDNN_TYPE_HANDLE && description_ != nullptr) return CUDNN_STATUS_SUCCESS;
  return set_(descriptor, name, type, count, values);
}

}  // namespace vramcast
