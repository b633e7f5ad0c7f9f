#pragma once

#include <map>
#include <span>
#include <string>

#include "program/program.h"

namespace vramcast {

// The parameters that trained in the trace, and no longer do.
class FrozenParameters {
 public:
  // Throws InputError if a glob matches nothing, or nothing is left to train.
  FrozenParameters(const Program& program, std::span<const std::string> globs);

  [[nodiscard]] bool is_parameter(const TensorUse& use) const { return find(use) != nullptr; }
  [[nodiscard]] bool is_frozen(const TensorUse& use) const {  // or a view of one that is
    const bool* frozen = find(use);
    return frozen != nullptr && *frozen;
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t trained_before() const { return trained_before_; }

 private:
  [[nodiscard]] const bool* find(const TensorUse& use) const;

  // By storage and offset, because cuDNN's recurrent layers keep all their weights in one storage.
  std::map<std::pair<StorageId, std::int64_t>, bool> frozen_;
  std::vector<bool> holds_parameter_;  // by storage
  std::int64_t count_ = 0;
  std::int64_t trained_before_ = 0;
};

}  // namespace vramcast
