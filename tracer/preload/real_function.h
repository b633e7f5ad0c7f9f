#pragma once

#include <dlfcn.h>

#include <initializer_list>

namespace vramcast::device {

// The entry point that the program would have got without us, so that its own preloads still
// count; or else that of a library loaded outside the global scope. Null if there is none.
template <typename Function>
Function real_function(std::initializer_list<const char*> libraries, const char* name) {
  if (void* next = dlsym(RTLD_NEXT, name)) return reinterpret_cast<Function>(next);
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
