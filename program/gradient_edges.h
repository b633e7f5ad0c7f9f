#pragma once

// Which tensor each gradient is of.
//
// A trace shows the gradients that a backward node is given, but not those that it returns. It has
// the node's edges instead: one for each argument of the forward operator that required a gradient,
// to an input of a later node. So what that input turns out to be is the argument's gradient. Where
// several edges end at one input, the engine adds up what they bring, in the order of the edges,
// and those operands are the argument's gradients too.
//
// An older trace has no edges, and neither has a node that a rewrite made. Nor can edges be told
// apart where an operator's formula skips an argument. Such a gradient is taken to be of any tensor
// of its size.

#include <unordered_map>
#include <vector>

#include "program/program.h"

namespace vramcast {

class GradientEdges {
 public:
  explicit GradientEdges(const Program& program);

  // A view has the gradient of its base.
  [[nodiscard]] bool is_gradient_of(const TensorUse& gradient, const TensorUse& tensor) const;

 private:
  class Follower;

  std::unordered_map<StorageId, std::vector<StorageId>> tensors_;  // by gradient
};

}  // namespace vramcast
