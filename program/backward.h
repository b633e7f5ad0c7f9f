#pragma once

// The backward passes, at the grain at which a wrapper around a model acts on them.

#include <optional>
#include <set>
#include <vector>

#include "program/models.h"

namespace vramcast {

// The engine's work for one node. A backward pass that a node runs within itself is part of that.
struct BackwardNode {
  int begin = 0;
  int end = 0;
  std::optional<int> forward;  // the event at which its forward operator ended
  bool is_last = true;
  bool stores_gradient = false;
};

// The gradient of a trained model's parameter is complete.
struct Arrival {
  int event = 0;  // the end of the node that stored it
  const Weight* parameter = nullptr;
  TensorUse gradient;
  bool is_new = false;  // or else it was added to one that was there
};

class Backward {
 public:
  explicit Backward(const Program& program);

  // Each is in the order of the trace.
  [[nodiscard]] const std::vector<BackwardNode>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Arrival>& arrivals() const { return arrivals_; }

  [[nodiscard]] bool announces_arrival(int event) const { return announcements_.contains(event); }
  // Whether an optimizer steps within them.
  [[nodiscard]] bool has_updates() const;

 private:
  void find_nodes();
  void find_arrivals();

  const Program& program_;
  std::vector<BackwardNode> nodes_;
  std::vector<Arrival> arrivals_;
  std::set<int> announcements_;
};

}  // namespace vramcast
