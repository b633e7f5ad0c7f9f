#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace vramcast::probe {

// The batch size that the user stated, or 0 to take it from the model's first input.
void set_batch_size(std::int64_t batch);

struct ModuleCall {
  std::uint32_t module;
  bool training;
  bool trainable;  // has a parameter that takes gradients
};

void enter_module(const ModuleCall& call, const std::vector<at::Tensor>& arguments);
// Returns whether it ends a pass through a model on the GPU.
bool exit_module(const std::vector<at::Tensor>& results);
// It has been destroyed.
void forget_module(std::uint32_t module);

}  // namespace vramcast::probe
