#pragma once

#include <ATen/core/stack.h>

#include <functional>
#include <vector>

#include "tracer/probe/operands.h"
#include "tracer/probe/operator_table.h"

namespace vramcast::probe {

// While one lives, this thread's operators are ours, not the program's. They go straight to the
// CPU's kernels, past autocast, the program's modes and, unless it is kept, autograd.
class HostScope {
 public:
  explicit HostScope(bool keep_autograd = false);
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;
  ~HostScope();

  static bool active();

 private:
  bool was_active_;
  c10::impl::ForceDispatchKeyGuard keys_;
};

// The virtual device's memory is host memory, so this is the same bytes as a CPU tensor. It holds
// no reference to the program's tensor, which could change when that is freed.
at::Tensor host_view(const at::Tensor& tensor);

// Replaces the arguments on the stack with the results, for an operator that has no CPU kernel.
// A result may be None, where only the GPU's kernels give it a meaning. Throws if it cannot.
using Substitute = std::function<void(const OperatorInfo& op, torch::jit::Stack& stack)>;
void set_substitute(Substitute substitute);

// One call of a CUDA operator, repeated on the CPU.
class CpuTwin {
 public:
  // Call before the operator runs: arguments that it will write are copied.
  CpuTwin(const OperatorInfo& op, Values arguments);

  // With a few made-up values in place of each tensor. Only for a pointwise operator.
  static CpuTwin on_samples(const OperatorInfo& op, Values arguments);

  void replace_argument(size_t argument, const at::Tensor& host) { stack_[argument] = host; }

  // Runs the kernel, once. False if it failed.
  bool run();
  [[nodiscard]] const torch::jit::Stack& results() const { return stack_; }

  // Made-up inputs can overflow or leave a function's domain, and a program would take that for
  // divergence. An infinity among other values is left, since masks are made of them.
  [[nodiscard]] bool is_plausible() const;

  // Writes the values to the written arguments and the real results. False if they do not match.
  bool deliver(Values real_results);

 private:
  explicit CpuTwin(const OperatorInfo& op) : op_(op) {}
  void call_kernel();
  c10::IValue on_cpu(const c10::IValue& value, size_t argument);

  const OperatorInfo& op_;
  torch::jit::Stack stack_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;  // the device's memory, and its copy
  std::optional<bool> succeeded_;
};

}  // namespace vramcast::probe
