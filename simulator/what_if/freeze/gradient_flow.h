#pragma once

// Follows requires_grad from the parameters through the forward pass.

#include "program/call_structure.h"
#include "simulator/what_if/freeze/frozen_parameters.h"

namespace vramcast {

class GradientFlow {
 public:
  GradientFlow(const Program& program, const FrozenParameters& frozen);

  // At this event it required a gradient in the trace, and no longer does.
  [[nodiscard]] bool is_lost(const TensorUse& use, int event) const {
    return use.tensor->requires_grad() &&
           (event < lost_until_[index_of(use.storage)] || frozen_.is_frozen(use));
  }

  enum class Inputs : std::uint8_t { kUntracked, kKept, kSomeLost, kAllLost };
  // What became of those of its arguments that required a gradient.
  [[nodiscard]] Inputs inputs(CallId call) const { return inputs_[index_of(call)]; }
  // Autograd no longer makes a node for it.
  [[nodiscard]] bool is_severed(CallId call) const { return inputs(call) == Inputs::kAllLost; }

 private:
  void begin(CallId id, int event);
  void end(CallId id, int event);
  void settle(StorageId storage, bool is_lost, int event);

  const Program& program_;
  const CallStructure& structure_;
  const FrozenParameters& frozen_;
  // By storage, as views share their base's history. A write in place can bring a gradient back.
  std::vector<int> lost_until_;
  std::vector<bool> settled_;
  std::vector<Inputs> inputs_;
  std::vector<TensorUse> uses_;
};

}  // namespace vramcast
