#pragma once

#include <dlfcn.h>

#include <initializer_list>

namespace vramcast::device {

// An entry point of the first of these libraries that the program has loaded; null if none has it.
// RTLD_NEXT would miss a library that was loaded outside the global scope.
template <typename Function>
Function real_function(std::initializer_list<const char*> libraries, const char* name) {
  for (const char* library : libraries) {
    void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (void* found = handle == nullptr ? nullptr : dlsym(handle, name)) {
      return reinterpret_cast<Function>(found);
    }
  }
  return nullptr;
}

}  // namespace vramcast::device

#define VRAMCAST_REAL(library, name)                                                    \
  [] {                                                                                  \
    static const auto kFunction = vramcast::device::real_function<decltype(&(name))>(   \
        {library ".so.13", library ".so.12", library ".so.9", library ".so.1"}, #name); \
    return kFunction;                                                                   \
  }()
