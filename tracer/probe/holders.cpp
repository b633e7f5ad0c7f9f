#include "tracer/probe/holders.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include <atomic>
#include <mutex>

#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/operands.h"
#include "tracer/probe/phase.h"
#include "tracer/probe/virtual_table.h"

namespace vramcast::probe {
namespace {

using torch::autograd::Engine;
using torch::autograd::SavedVariableHooks;

// A storage's aliases keep it alive for as long as it is in these.
struct Watched {
  c10::StorageImpl* storage;
  size_t aliases;
  const void* address;
};
std::atomic<std::uint32_t> saves_made = 0;
std::mutex holders_mutex;
auto& alias_counts = *new ska::flat_hash_map<const c10::StorageImpl*, size_t>;
auto& held_elsewhere = *new std::vector<Watched>;

// The weak reference keeps another tensor from taking the address.
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
auto& parameters = *new ska::flat_hash_map<const c10::TensorImpl*, WeakTensor>;

// Call with the lock held. Searched from the end, where the recent ones are.
void change_aliases(c10::StorageImpl* storage, const void* address, int change) {
  const size_t count = alias_counts[storage] += change;
  if (count == 1 && change > 0) return held_elsewhere.push_back({storage, 1, address});
  if (count == 0) alias_counts.erase(storage);
  const auto found = std::find_if(held_elsewhere.rbegin(), held_elsewhere.rend(),
                                  [&](const Watched& one) { return one.storage == storage; });
  if (found == held_elsewhere.rend()) return;
  found->aliases = count;
  if (count == 0) held_elsewhere.erase(std::next(found).base());
}

class SavedTensor : public SavedVariableHooks {
 public:
  SavedTensor() = default;
  SavedTensor(const SavedTensor&) = delete;
  SavedTensor& operator=(const SavedTensor&) = delete;

  ~SavedTensor() override {
    if (followed_ != nullptr) {
      const std::lock_guard lock(holders_mutex);
      change_aliases(followed_, address_, -1);
    }
    if (address_ != nullptr) vramcast_saved_released(address_, number_);
  }

  void call_pack_hook(const at::Tensor& tensor) override {
    address_ = storage_address(tensor);
    version_ = version_of(tensor);
    if (address_ != nullptr) {
      number_ = ++saves_made;
      vramcast_saved(OperandEncoder::fresh().add(tensor).encoded(), number_);
    }
    // Keeping a result of the operator itself would make a cycle through its grad_fn.
    const bool as_is =
        tensor.is_leaf() && (tensor.requires_grad() || address_ == nullptr || is_parameter(tensor));
    tensor_ = as_is ? tensor : tensor.tensor_data();
    if (as_is || address_ == nullptr) return;
    followed_ = tensor_.storage().unsafeGetStorageImpl();
    const std::lock_guard lock(holders_mutex);
    change_aliases(followed_, address_, 1);
  }

  // Autograd leaves this check to whoever packs.
  at::Tensor call_unpack_hook() override {
    TORCH_CHECK(version_of(tensor_) == version_,
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: a tensor of shape ",
                tensor_.sizes(), " was saved at version ", version_, " and is now at version ",
                version_of(tensor_));
    return tensor_;  // autograd makes an alias of its own
  }

 private:
  static std::uint32_t version_of(const at::Tensor& tensor) {
    const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
    return counter.enabled() ? counter.current_version() : 0;
  }

  static bool is_parameter(const at::Tensor& tensor) {
    const std::lock_guard lock(holders_mutex);
    return parameters.count(tensor.unsafeGetTensorImpl()) > 0;
  }

  at::Tensor tensor_;
  std::uint32_t version_ = 0;
  std::uint32_t number_ = 0;
  const void* address_ = nullptr;
  c10::StorageImpl* followed_ = nullptr;
};

}  // namespace

void follow_saved_tensors() {
  static std::unique_ptr<SavedVariableHooks> (*programs_own)(Engine*) = nullptr;
  programs_own = replace_method(&Engine::get_default_engine(),
                                &Engine::get_default_saved_variable_hooks, [](Engine* engine) {
                                  std::unique_ptr<SavedVariableHooks> hooks = programs_own(engine);
                                  if (!hooks && !HostScope::active())
                                    hooks = std::make_unique<SavedTensor>();
                                  return hooks;
                                });
}

void keep_as_it_is(const at::Tensor& parameter) {
  const std::lock_guard lock(holders_mutex);
  parameters.emplace(parameter.unsafeGetTensorImpl(), WeakTensor(parameter.getIntrusivePtr()));
}

bool is_awaiting_backward() {
  const bool is_in_function =
      !c10::AutogradState::get_tls_state().get_fw_grad_mode() && !c10::InferenceMode::is_enabled();
  const std::lock_guard lock(holders_mutex);
  return is_in_function || (current_phase == Phase::kForward && !alias_counts.empty());
}

void report_unheld() {
  const std::lock_guard lock(holders_mutex);
  std::erase_if(held_elsewhere, [](const Watched& one) {
    if (c10::raw::intrusive_ptr::use_count(one.storage) > one.aliases) return false;
    vramcast_unheld(one.address);
    return true;
  });
}

}  // namespace vramcast::probe
