#pragma once

#include <vector>

#include "program/backward.h"
#include "program/passes.h"

namespace vramcast {

// One call of a model and the backward nodes that go with it, apart from the rest of their pass:
// the loss, and the nodes that store gradients.
class ModelWork {
 public:
  ModelWork(const Program& program, const ModuleCall& own, const Pass& pass);

  [[nodiscard]] bool has_backward() const { return backward < end; }
  [[nodiscard]] bool contains(int event) const {
    return event >= call.begin && event < end && contained_[event - call.begin];
  }

  ModuleCall call;
  int backward;  // the first event of its first node
  int end;       // of the pass
  // What it makes and the rest of the pass reads, in order: its outputs, then its gradients.
  std::vector<StorageId> results;

 private:
  void find_nodes(const Program& program);
  void find_results(const Program& program);

  std::vector<bool> contained_;  // by event, from the call's first
};

// Of each call of a trained model in the pass that has a backward pass.
std::vector<ModelWork> model_work_in(const Program& program, const Pass& pass);

}  // namespace vramcast
