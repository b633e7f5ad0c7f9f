#pragma once

#include "simulator/call_tree.h"

namespace vramcast {

// The shapes that the model was given, call by call. Of the modules that the program calls itself,
// the model is the one in which most happens.
class ModelInputs {
 public:
  explicit ModelInputs(const CallTree& tree);

  // Those of the call that an event belongs to: the last before it in its step, or else the next.
  [[nodiscard]] std::vector<std::string> at(int event) const;

  // Whether the calls for training are not all alike.
  [[nodiscard]] bool vary() const { return vary_; }

 private:
  [[nodiscard]] std::vector<std::string> shapes_of(int call_event) const;

  const CallTree& tree_;
  std::vector<int> calls_;  // events
  bool vary_ = false;
};

}  // namespace vramcast
