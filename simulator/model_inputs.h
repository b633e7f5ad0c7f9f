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

  // The events from each call for training to the next call, but for a last batch that is short.
  [[nodiscard]] std::vector<std::pair<int, int>> full_passes() const;

  // Whether a batch size that was taken from the first input looks like the length of a sequence.
  [[nodiscard]] bool batch_may_be_length() const;

  // Whether a stated batch size is in no input, and was not passed to the program either.
  [[nodiscard]] bool batch_is_unseen() const;
  [[nodiscard]] std::string unseen_batch_text() const;

 private:
  [[nodiscard]] std::vector<TensorUse> arguments_of(int call_event) const;
  [[nodiscard]] std::vector<std::string> shapes_of(int call_event) const;

  const CallTree& tree_;
  std::vector<int> calls_;  // events
  bool vary_ = false;
};

}  // namespace vramcast
