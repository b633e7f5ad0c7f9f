// The CUDA runtime: registering and launching kernels. The entry points with two underscores are
// those that nvcc's generated code calls; they have no public header.

#include <vector>

#include "tracer/device/attributes.h"
#include "tracer/device/device.h"
#include "tracer/device/fat_binary.h"
#include "tracer/device/kernel_launch.h"
#include "tracer/device/runtime_status.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

// The arguments of a launch can themselves launch.
thread_local std::vector<Configuration> configurations;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

// The handle is the fat binary itself.
void** __cudaRegisterFatBinary(void* fat_binary) { return static_cast<void**>(fat_binary); }

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

void __cudaUnregisterFatBinary(void** /*handle*/) {}

void __cudaRegisterVar() {}

void __cudaRegisterManagedVar() {}

void __cudaRegisterFunction(void** handle, const char* host_function, char* /*function*/,
                            const char* name) {
  register_kernel(host_function, {name, handle});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (configurations.empty()) return fail(cudaErrorMissingConfiguration);
  const Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  constexpr unsigned kMostBlocks = 65535;  // in y and z
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > kMostThreadsPerBlock || grid.x == 0 || grid.y == 0 || grid.z == 0 ||
      grid.y > kMostBlocks || grid.z > kMostBlocks) {
    return fail(cudaErrorInvalidConfiguration);
  }
  const vramcast::LaunchShape shape = {{grid.x, grid.y, grid.z},
                                       static_cast<std::uint32_t>(threads),
                                       static_cast<std::uint32_t>(shared_bytes)};
  launch_registered(find_kernel(function), {shape, stream, arguments});
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return answer(kernel, static_cast<cudaKernel_t>(const_cast<void*>(function)));
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return cudaGetKernel(kernel, function);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return cudaLaunchKernel(function, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  if (config == nullptr) return fail(cudaErrorInvalidValue);
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  if (card() == nullptr) return fail(cudaErrorNoDevice);
  if (attributes == nullptr) return fail(cudaErrorInvalidValue);
  // Only the fields that every version of the structure has.
  attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
  attributes->maxThreadsPerBlock = kMostThreadsPerBlock;
  attributes->numRegs = kRegistersPerThread;
  attributes->ptxVersion = attributes->binaryVersion =
      compiled_architecture(find_kernel(function).fat_binary, card()->compute_capability);
  attributes->cacheModeCA = 0;
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(card()->shared_bytes_per_block);
  attributes->preferredShmemCarveout = cudaSharedmemCarveoutDefault;
  return cudaSuccess;
}

// Attributes of a kernel only change how it would run.
cudaError_t cudaFuncSetAttribute(const void* /*function*/, cudaFuncAttribute /*which*/,
                                 int /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*function*/,
                                                          int threads, size_t shared_bytes) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
