#pragma once

#include <string_view>
#include <vector>

#include "analyzer/diagnosis/figures.h"
#include "analyzer/diagnosis/log_clues.h"

namespace vramcast::diagnosis {

inline constexpr Bytes kLargestLog = mebibytes(128);
inline constexpr size_t kMostErrors = 10'000;

// Who raised an error.
enum class Origin {
  kCachingAllocator,
  kAsyncAllocator,  // backend:cudaMallocAsync
  kAppleAllocator,
  kSizeGuard,      // "more than 1EB"
  kFractionGuard,  // "preemptively rejected"
  kDriver,         // "CUDA error: out of memory"
  kLibrary,        // cuBLAS, cuDNN or the like could not allocate
  kUnclear,        // a library failed as it does on a full card, and for other reasons too
  kHost,
};

struct OomError {
  Origin origin = Origin::kCachingAllocator;
  Figures figures;
  LogClues clues;
};

struct FoundErrors {
  std::vector<OomError> errors;  // in the order of the log
  bool more = false;             // the log goes on past kMostErrors
};

FoundErrors find_errors(std::string_view log);

}  // namespace vramcast::diagnosis
