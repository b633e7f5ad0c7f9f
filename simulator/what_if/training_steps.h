#pragma once

// The parts of a training loop, as a trace shows them.

#include <map>
#include <vector>

#include "program/call_tree.h"

namespace vramcast {

// One forward and backward pass, as events. A step with accumulation has several.
struct Pass {
  int begin = 0;  // of all that leads up to it: after the pass or step before, or after the set-up
  int forward = 0;   // the first event of that phase
  int backward = 0;  // the same
  int end = 0;       // one past the backward phase
  std::uint32_t step = 0;
  bool starts_step = true;
  bool ends_step = true;
};

// Those that have both phases, in order. Throws InputError, naming `flag`, if they are not of at
// least two steps: only a later step shows what a pass takes over from the one before.
std::vector<Pass> training_passes(const CallTree& tree, std::string_view flag);

struct Parameter {
  std::string name;
  TensorUse tensor;
  int declared = 0;  // the event
};

// Each once, in the order of the model's named_parameters(). Only those of modules that are called.
std::vector<Parameter> parameters_of(const CallTree& tree);

// The tensors that are trained though no module that is called owns them, such as those of a
// LightningModule itself. They live through all steps, and are given gradients or an optimizer's
// state.
std::vector<TensorUse> loose_parameters(const CallTree& tree);

// What the pass before `pass` left alive and `pass` frees, such as the last batch and loss, with
// what `pass` leaves in its place. To make `pass` again, bind each first to where its second is.
std::map<StorageId, StorageId> successors(const CallTree& tree, const Pass& before,
                                          const Pass& pass);

}  // namespace vramcast
