#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "program/program.h"
#include "simulator/timing/work.h"

namespace vramcast {

// A tensor on a GPU, at the batch size that is asked about.
struct SizedTensor {
  std::span<const std::int64_t> sizes, strides;  // a profile may have no strides
  double element_bytes = 0;
  Math math = Math::kFp32;  // never TF32, which is a setting and not a type
  StorageId storage = StorageId::kNone;
  std::int64_t offset = 0;
  int position = 0;

  // Counted from the end if negative. 1 for a dimension that it lacks.
  [[nodiscard]] double size(std::ptrdiff_t dimension) const {
    const std::ptrdiff_t at = dimension < 0 ? dimension + std::ssize(sizes) : dimension;
    return at >= 0 && at < std::ssize(sizes) ? static_cast<double>(sizes[static_cast<size_t>(at)])
                                             : 1;
  }
  [[nodiscard]] double elements() const {
    double product = 1;
    for (const std::int64_t one : sizes) product *= static_cast<double>(one);
    return product;
  }
  // A broadcast dimension counts once.
  [[nodiscard]] double bytes() const {
    double product = element_bytes;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (i >= strides.size() || strides[i] != 0 || sizes[i] == 0)
        product *= static_cast<double>(sizes[i]);
    }
    return product;
  }
};

struct SizedCall {
  const pb::Operator& op;
  const OperatorFacts& facts;
  const pb::Values& values;  // of its arguments
  std::span<const SizedTensor> arguments, results;

  [[nodiscard]] bool is(Trait trait) const { return facts.is(trait); }
  [[nodiscard]] bool takes_lists() const { return is(Trait::kForeach) || is(Trait::kFused); }
};

inline double bytes_of(std::span<const SizedTensor> tensors) {
  double total = 0;
  for (const SizedTensor& tensor : tensors) total += tensor.bytes();
  return total;
}

}  // namespace vramcast
