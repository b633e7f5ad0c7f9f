#pragma once

#include <c10/util/Exception.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <utility>

namespace vramcast::probe {

// Replaces one virtual method for all objects of this one's class, and returns the former.
// Subclassing instead would mean forwarding dozens of methods that change with each release. Under
// the Itanium ABI, a pointer to a virtual method holds its slot's byte offset plus one.
template <typename Class, typename Result, typename... Arguments>
auto replace_method(Class* object, Result (Class::*method)(Arguments...),
                    std::type_identity_t<Result (*)(Class*, Arguments...)> replacement) {
  struct MethodPointer {
    std::uintptr_t offset_plus_one;
    std::ptrdiff_t adjustment;
  };
  char* table = *reinterpret_cast<char**>(object);
  char* slot = table + std::bit_cast<MethodPointer>(method).offset_plus_one - 1;
  const auto page_bytes = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  char* page = slot - reinterpret_cast<std::uintptr_t>(slot) % page_bytes;
  TORCH_CHECK(::mprotect(page, page_bytes, PROT_READ | PROT_WRITE) == 0,
              "vramcast cannot hook PyTorch");
  return std::exchange(*reinterpret_cast<decltype(replacement)*>(slot), replacement);
}

}  // namespace vramcast::probe
