#pragma once

// Which of a storage's saves each release ends.
//
// The tracer numbers each save, and its release has the same number. An older trace names only the
// storage, so there the save is inferred: a node lets go just after it has run, and the nodes of a
// graph that is dropped go from the last to the first.

#include <vector>

#include "program/program.h"

namespace vramcast {

struct SavedTensor {
  int event = 0;  // the Saved
  // The call whose node will read it. None for the inputs of the program's own checkpoints.
  CallId saver = CallId::kNone;
  int last_read = 0;  // the event at which that node last began before the release; 0 if none
};

class Saves {
 public:
  explicit Saves(const Program& program);

  // The one that a Saved makes, or that a saved_released ends. Null for a tensor that is not on the
  // GPU, and for a release whose save was in a pass that the trace left out.
  [[nodiscard]] const SavedTensor* at(int event) const;

 private:
  class Pairing;

  std::vector<SavedTensor> saves_{1};  // after one for none
  std::vector<std::uint32_t> by_event_;
};

}  // namespace vramcast
