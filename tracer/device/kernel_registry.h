#pragma once

namespace vramcast::device {

struct RegisteredKernel {
  const char* name;  // lasts as long as the process
  const void* fat_binary = nullptr;
};

// For kernels compiled into a library, which registers them as it loads.
void register_kernel(const void* host_function, RegisteredKernel kernel);
RegisteredKernel find_kernel(const void* host_function);

}  // namespace vramcast::device
