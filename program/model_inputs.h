#pragma once

#include "program/program.h"

namespace vramcast {

// The shapes that the main model was given, call by call.
class ModelInputs {
 public:
  explicit ModelInputs(const Program& program);

  // Those of the call that an event belongs to: the last before it in its step, or else the next.
  [[nodiscard]] std::vector<std::string> at(int event) const;

  // Whether the calls for training are not all alike.
  [[nodiscard]] bool vary() const { return vary_; }

  // The events from each call for training to the next call, but for a last batch that is short.
  [[nodiscard]] std::vector<std::pair<int, int>> full_passes() const;

  // Whether a batch size that was taken from the first input looks like the length of a sequence.
  [[nodiscard]] bool batch_may_be_length() const;

  // What comes before is the program's search for a batch size that fits, and does not count.
  [[nodiscard]] int first_event() const { return first_event_; }

  // The events of the calls that are not for validation.
  [[nodiscard]] std::vector<int> training_calls() const;
  [[nodiscard]] std::vector<TensorUse> arguments_of(int call_event) const;

 private:
  [[nodiscard]] std::vector<std::string> shapes_of(int call_event) const;

  const Program& program_;
  int first_event_;
  std::vector<int> calls_;  // events
  bool vary_ = false;
};

// The first few of a call's shapes.
std::string inputs_line(const std::vector<std::string>& shapes);

}  // namespace vramcast
