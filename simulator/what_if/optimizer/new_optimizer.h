#pragma once

#include <set>

#include "job/changes.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

// Writes the steps of one of torch.optim's optimizers, with its default arguments.
class NewOptimizer {
 public:
  NewOptimizer(TraceRewriter& out, OptimizerChoice choice) : out_(out), choice_(choice) {}

  void step(std::span<const TensorUse> parameters);

 private:
  [[nodiscard]] bool is_adam() const;
  NewTensor parameter_sized(std::string_view op, const NewTensor& like);
  void pass_over(std::string_view op, std::span<const NewTensor> parameters, int times);
  void update_state(std::span<const NewTensor> parameters);
  void make_state(const TensorUse& parameter);
  void step_one_by_one(std::span<const NewTensor> parameters);
  void step_together(std::span<const NewTensor> parameters);

  TraceRewriter& out_;
  OptimizerChoice choice_;
  std::set<Address> has_state_;
};

}  // namespace vramcast
