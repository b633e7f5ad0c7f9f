// The CUDA driver: kernels that are compiled at run time, by NVRTC, Triton or cuDNN. Their images
// are read only for where the pointers are among a kernel's arguments.

#include <cstring>
#include <fstream>
#include <sstream>

#include "tracer/device/attributes.h"
#include "tracer/device/cubin.h"
#include "tracer/device/device.h"
#include "tracer/device/driver_status.h"
#include "tracer/device/kernel_launch.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

// Behind CUfunction and CUkernel. Traces name it, so it lasts as long as the process.
struct LoadedKernel {
  std::string name;
  std::vector<std::uint16_t> pointer_positions;  // empty: not known
};

struct Images {
  std::map<const void*, PointerParameters> by_handle;
  std::map<std::pair<const void*, std::string>, LoadedKernel> kernels;
};

template <typename Handle>
CUresult load(Handle* handle, const void* image) {
  auto* loaded = new_handle<Handle>();
  if (!InsideLibrary::now()) Locked<Images>()->by_handle[loaded] = pointer_parameters(image);
  return reply(handle, loaded);
}

template <typename Handle>
CUresult reply_kernel(Handle* handle, const void* image, const char* name) {
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Locked<Images> images;
  const auto found = images->kernels.try_emplace(
      {image, name}, LoadedKernel{name, images->by_handle[image][name]});
  return reply(handle, reinterpret_cast<Handle>(&found.first->second));
}

CUresult launch_kernel(CUfunction function, const Launching& launching) {
  if (function == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (const RegisteredKernel registered = find_kernel(function); registered.fat_binary != nullptr) {
    launch_registered(registered, launching);
    return CUDA_SUCCESS;
  }
  const auto& kernel = *reinterpret_cast<const LoadedKernel*>(function);
  launch_with(kernel.name.c_str(), kernel.pointer_positions, launching);
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) { return load(module, image); }

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  std::ostringstream image;
  if (!(image << std::ifstream(path, std::ios::binary).rdbuf())) return CUDA_ERROR_FILE_NOT_FOUND;
  return load(module, image.str().c_str());
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return reply_kernel(function, module, name);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return load(library, image);
}

CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return reply_kernel(kernel, library, name);
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return reply(function, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  if (card() == nullptr) return CUDA_ERROR_NO_DEVICE;
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return reply(value, kMostThreadsPerBlock);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return reply(value, kRegistersPerThread);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return reply(value, card()->compute_capability);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return reply(value, card()->shared_bytes_per_block);
    default:  // static shared, constant and local memory, and launch options that are off
      return reply(value, 0);
  }
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel, CUdevice) {
  return cuFuncGetAttribute(value, which, nullptr);
}

// These only change how a kernel would run.
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) {
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads,
                                                     size_t shared_bytes) {
  return reply(blocks, resident_blocks(threads, shared_bytes));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (map == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::memset(map, 0, sizeof *map);  // only a kernel reads it
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                        void** arguments, void**) {
  return launch_kernel(function,
                       {{{x, y, z}, block_x * block_y * block_z, shared_bytes}, stream, arguments});
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned shared_bytes, CUstream stream, void** arguments) {
  return cuLaunchKernel(function, x, y, z, block_x, block_y, block_z, shared_bytes, stream,
                        arguments, nullptr);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, arguments, nullptr);
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
