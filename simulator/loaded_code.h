#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "proto/trace.pb.h"

namespace vramcast {

// Where it is not as it was traced.
struct CudaChoice {
  std::optional<std::string> version;  // "11.3"
  std::optional<bool> loads_eagerly;

  auto operator<=>(const CudaChoice&) const = default;
};

// What CUDA holds on the card beyond the catalogue's context.
struct LoadedCode {
  Bytes bytes, error;
  std::string reason;
  bool may_be_bare = false;  // the program uses neither of the libraries that the context counts
};

// Throws InputError for lazy loading under a version that lacks it.
LoadedCode loaded_code(const pb::Trace& trace, const CudaChoice& choice);

}  // namespace vramcast
