#include "tracer/probe/operator_hooks.h"

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/version.h>

#include "tracer/preload/observer.h"
#include "tracer/probe/activity.h"
#include "tracer/probe/foreign_writes.h"
#include "tracer/probe/graph_edges.h"
#include "tracer/probe/holders.h"
#include "tracer/probe/operands.h"
#include "tracer/probe/phase.h"
#include "tracer/probe/python_stack.h"
#include "tracer/probe/shadow.h"

namespace vramcast::probe {
namespace {

std::atomic<bool> recording_operators = false;
bool shadowing = false;

// Dispatched operators that this thread is in. Python can call one only where there is none.
thread_local int dispatch_depth = 0;
thread_local std::uint32_t outermost_stack = 0;

thread_local void* spare_calls = nullptr;  // a linked list

struct OpenCall : at::ObserverContext {
  explicit OpenCall(const OperatorInfo& info) : op(info) {}

  // One is made for every operator, and they nest, so a few serve a whole run.
  static void* operator new(size_t bytes) {
    if (spare_calls == nullptr) return ::operator new(bytes);
    return std::exchange(spare_calls, *static_cast<void**>(spare_calls));
  }
  static void operator delete(void* memory) {
    *static_cast<void**>(memory) = std::exchange(spare_calls, memory);
  }

  const OperatorInfo& op;
  bool recorded = false;
  std::optional<ShadowedCall> shadow;
};

// Autograd numbers each thread's nodes separately.
std::int64_t sequence_of(const at::RecordFunction& call) {
  if (call.seqNr() < 0) return -1;
  constexpr unsigned kNodeBits = 40;
  const std::uint64_t thread =
      call.forwardThreadId() != 0 ? call.forwardThreadId() : call.threadId();
  const std::uint64_t node = static_cast<std::uint64_t>(call.seqNr()) & ((1ULL << kNodeBits) - 1);
  return static_cast<std::int64_t>((thread - 1) << kNodeBits | node);
}

// A boxed call, as from TorchScript or torch.func, shows its caller's whole stack, with its own
// values on top.
Values own_values(const OperatorInfo& op, Values stack, bool are_results) {
  if (!op.handle) return stack;
  return stack.last(std::min(stack.size(), are_results ? op.result_count : op.argument_count));
}

void follow_phase() {
  if (torch::autograd::get_current_graph_task_id() >= 0) {
    // An optimizer may step inside the backward pass, or run one in its closure.
    if (current_phase != Phase::kOptimizer) enter_phase(Phase::kBackward);
  } else if (current_phase == Phase::kBackward) {
    enter_phase(Phase::kAfterBackward);
  }
}

bool is_redirected() {
  return at::impl::PythonTorchFunctionTLS::get_disabled_state() != at::impl::ENABLED ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
}

void record_begin(const at::RecordFunction& call, const OperatorInfo& op) {
  OperatorCall described = {.op = op.trace_id(),
                            .stack = 0,
                            .grad_enabled = c10::GradMode::is_enabled(),
                            .is_redirected = is_redirected(),
                            .autocast_type = 0,
                            .sequence = sequence_of(call)};
  if (at::autocast::is_autocast_enabled(at::kCUDA)) {
    described.autocast_type = type_name_id(at::autocast::get_autocast_dtype(at::kCUDA));
  }
  if (dispatch_depth == 0) described.stack = outermost_stack;
  if (op.kind == OperatorKind::kBackwardNode) {
    describe_node(call, described, OperandEncoder::current());
  }
  vramcast_operator_begin(&described, OperandEncoder::current().encoded());
}

void record_gradient() {
  const auto node = torch::autograd::get_current_node();
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  if (accumulator == nullptr || storage_address(accumulator->variable.grad()) == nullptr) return;
  const at::Tensor& parameter = accumulator->variable;
  vramcast_role(RoleKind::kGradient, 0, 0,
                OperandEncoder::fresh().add(parameter.grad()).add(parameter).encoded());
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  if (HostScope::active()) return nullptr;
  const OperatorInfo& op = OperatorInfo::of(call);
  const Values arguments = own_values(op, {call.inputs().data(), call.inputs().size()}, false);
  const bool on_gpu = OperandEncoder::fresh().add(arguments).mentions_cuda();
  // Work on the host alone is left out, but not the engine's scopes, which have no arguments.
  const bool in_backward = torch::autograd::get_current_graph_task_id() >= 0;
  if (!on_gpu && (op.kind == OperatorKind::kDispatched || !in_backward)) return nullptr;

  auto open = std::make_unique<OpenCall>(op);
  if (recording_operators) {
    if (dispatch_depth == 0) {
      report_unheld();
      follow_phase();
      outermost_stack = op.kind == OperatorKind::kBackwardNode ? 0 : capture_python_stack();
    }
    record_begin(call, op);
    activity.operators.fetch_add(1, std::memory_order_relaxed);
    open->recorded = true;
  }
  if (op.kind != OperatorKind::kDispatched) return open;
  ++dispatch_depth;
  if (shadowing) open->shadow.emplace(op, arguments);
  return open;
}

void on_end(const at::RecordFunction& call, at::ObserverContext* context) {
  auto* open = static_cast<OpenCall*>(context);
  if (open == nullptr) return;
  if (open->op.kind == OperatorKind::kDispatched) --dispatch_depth;
  const Values results = own_values(open->op, call.outputs(), true);
  if (open->shadow) {
    open->shadow->finish(results);
    open->shadow.reset();
  }
  if (!open->recorded) return;
  if (open->op.kind == OperatorKind::kBackwardNode) record_gradient();
  vramcast_operator_end(OperandEncoder::fresh().add(results).encoded());
}

Convolution::Settings convolution_settings() {
  const at::Context& context = at::globalContext();
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 9
  const bool allow_tf32 = context.allowTF32CuDNN();
#elif TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 9
  const bool allow_tf32 = context.allowTF32CuDNN("conv");
#else
  const bool allow_tf32 = context.allowTF32CuDNN(at::Float32Op::CONV);
#endif
  return {allow_tf32, context.deterministicCuDNN() || context.deterministicAlgorithms(),
          context.benchmarkCuDNN()};
}

}  // namespace

void hook_operators(OperatorHooks hooks) {
  recording_operators = hooks.record;
  shadowing = hooks.shadow;
  static constexpr Framework kFramework = {convolution_settings, ShadowedCall::read_back,
                                           ShadowedCall::launched, forget_writes_of, carry_out};
  vramcast_device_serve(&kFramework);
  at::addGlobalCallback(
      at::RecordFunctionCallback(on_start, on_end)
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
}

void stop_recording_operators() { recording_operators = false; }

std::uint32_t current_stack() { return outermost_stack; }

}  // namespace vramcast::probe
