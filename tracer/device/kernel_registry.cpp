#include "tracer/device/kernel_registry.h"

#include <unordered_map>

#include "tracer/device/device.h"

namespace vramcast::device {
namespace {

struct Kernels {
  std::unordered_map<const void*, RegisteredKernel> by_handle;
};

}  // namespace

void register_kernel(const void* host_function, RegisteredKernel kernel) {
  Locked<Kernels>()->by_handle[host_function] = kernel;
}

RegisteredKernel find_kernel(const void* host_function) {
  const Locked<Kernels> kernels;
  const auto found = kernels->by_handle.find(host_function);
  return found == kernels->by_handle.end() ? RegisteredKernel{"unregistered kernel"}
                                           : found->second;
}

}  // namespace vramcast::device
