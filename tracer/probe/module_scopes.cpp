#include "tracer/probe/module_scopes.h"

#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "tracer/probe/holders.h"
#include "tracer/probe/operands.h"
#include "tracer/probe/phase.h"

namespace vramcast::probe {
namespace {

std::atomic<std::int64_t> batch_size = 0;
std::atomic<bool> batch_is_stated = false;
thread_local int module_depth = 0;
thread_local bool seeking_batch = false;
thread_local bool is_in_pass = false;

// The call of a model that the batch size was taken from.
struct BatchSource {
  std::uint32_t module = 0;
  bool is_gone = false;
  bool had_no_gradients = false;  // though it could train
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> input;

  // It only tried the model, or a copy, as to count FLOPs. A teacher's input is still there.
  [[nodiscard]] bool was_trial_for(const ModuleCall& call) const {
    return is_gone || (had_no_gradients && (module == call.module || input->expired()));
  }
};
std::mutex source_mutex;
auto& batch_source = *new BatchSource;
thread_local ModuleCall latest_model = {};

const EncodedOperands* encode_all(const std::vector<at::Tensor>& tensors) {
  OperandEncoder& encoder = OperandEncoder::fresh();
  for (const at::Tensor& tensor : tensors) encoder.add(tensor);
  return encoder.encoded();
}

// Records the arguments that start with the batch, or that have it second, as a sequence may. A
// model that is given lists, or tensors on the host, has none; then its parts are looked at, until
// one is given a tensor that starts with the batch.
void find_batch_inputs(const std::vector<at::Tensor>& arguments, bool may_be_second) {
  for (const at::Tensor& tensor : arguments) {
    if (storage_address(tensor) == nullptr || tensor.dim() == 0 || tensor.numel() == 0) continue;
    if (batch_size == 0) {
      batch_size = tensor.size(0);
      vramcast_set_inferred_batch(batch_size);
      const std::lock_guard lock(source_mutex);
      batch_source = {latest_model.module, false,
                      latest_model.trainable && !c10::GradMode::is_enabled(),
                      tensor.storage().getWeakStorageImpl()};
    }
    const bool is_sequence = tensor.dim() == 2 || tensor.dim() == 3;
    const auto sizes = tensor.sizes().slice(0, may_be_second && is_sequence ? 2 : 1);
    const auto* found = std::find(sizes.begin(), sizes.end(), batch_size.load());
    if (found == sizes.end()) continue;
    vramcast_role(RoleKind::kBatchInput, 0, static_cast<int>(found - sizes.begin()),
                  OperandEncoder::fresh().add(tensor).encoded());
    seeking_batch = false;
  }
}

// A model that has never been given gradients is a teacher, not one being validated, if it took
// part in the first step. One that appears later is a copy to validate, such as a moving average.
bool was_trained(const ModuleCall& call) {
  static std::mutex mutex;
  static auto& trained = *new std::unordered_set<std::uint32_t>;
  static auto& teachers = *new std::unordered_set<std::uint32_t>;
  const std::lock_guard lock(mutex);
  if (!has_stepped) teachers.insert(call.module);
  if (call.trainable && c10::GradMode::is_enabled()) trained.insert(call.module);
  return trained.contains(call.module) || !teachers.contains(call.module);
}

// Of a trained model that is called without gradients, and was not put in eval mode. Training may
// do that too, as a GAN does, but then once, and on no more than the model is trained on.
bool looks_like_validation(const ModuleCall& call, const std::vector<at::Tensor>& arguments) {
  static std::mutex mutex;
  static auto& most_trained_on = *new std::unordered_map<std::uint32_t, std::int64_t>;
  static std::uint32_t last_without_gradients = 0;
  if (!call.trainable) return false;
  std::int64_t elements = 0;
  for (const at::Tensor& one : arguments) elements += is_plain(one) ? one.numel() : 0;
  const std::lock_guard lock(mutex);
  if (c10::GradMode::is_enabled()) {
    most_trained_on[call.module] = std::max(most_trained_on[call.module], elements);
    last_without_gradients = 0;
    return false;
  }
  const auto most = most_trained_on.find(call.module);
  if (most == most_trained_on.end() || is_awaiting_backward()) return false;
  return std::exchange(last_without_gradients, call.module) == call.module ||
         elements > most->second;
}

void begin_pass(const ModuleCall& call, const std::vector<at::Tensor>& arguments) {
  seeking_batch = is_in_pass = true;
  latest_model = call;
  if (call.trainable && !has_stepped && !batch_is_stated) {
    const std::lock_guard lock(source_mutex);
    // A program that runs out of memory before its first step may try again with another size.
    if (was_refused.exchange(false) ||
        (c10::GradMode::is_enabled() && batch_source.was_trial_for(call))) {
      batch_size = 0;
    }
  }
  const bool is_evaluated = was_trained(call) && !call.training && !c10::GradMode::is_enabled();
  if (looks_like_validation(call, arguments) || is_evaluated) {
    enter_phase(Phase::kValidation);
  } else if (call.trainable || current_phase != Phase::kValidation) {
    enter_phase(Phase::kForward);
  }
}

}  // namespace

void set_batch_size(std::int64_t batch) {
  batch_size = batch;
  batch_is_stated = batch > 0;
}

void forget_module(std::uint32_t module) {
  const std::lock_guard lock(source_mutex);
  batch_source.is_gone |= module == batch_source.module;
}

void enter_module(const ModuleCall& call, const std::vector<at::Tensor>& arguments) {
  const bool is_root = module_depth++ == 0;
  const bool recomputing = torch::autograd::get_current_graph_task_id() >= 0;
  // A transform of host data, in a data set, is a module too.
  const bool uses_gpu =
      call.trainable || std::any_of(arguments.begin(), arguments.end(), storage_address);
  if (is_root && uses_gpu && !recomputing) begin_pass(call, arguments);
  if (seeking_batch && !recomputing) find_batch_inputs(arguments, is_root && call.trainable);
  vramcast_module_begin(call.module, call.training, encode_all(arguments));
}

bool exit_module(const std::vector<at::Tensor>& results) {
  if (--module_depth == 0) seeking_batch = false;
  report_unheld();
  vramcast_module_end(encode_all(results));
  return module_depth == 0 && std::exchange(is_in_pass, false);
}

}  // namespace vramcast::probe
