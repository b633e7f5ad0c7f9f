#include "tracer/probe/hollow_operators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <cmath>
#include <mutex>

#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/phase.h"

namespace vramcast::probe {
namespace {

using torch::jit::Stack;

HollowWitness& witness = *new HollowWitness;

thread_local bool is_copying_nothing = false;

void watch_all_operators();

bool is_large(const at::Tensor& tensor) { return tensor.nbytes() >= kLeastHollowBytes; }

at::Storage fresh_storage(size_t bytes) {
  return at::empty({static_cast<std::int64_t>(bytes)}, at::kByte).storage();
}

struct Layout {
  explicit Layout(const at::Tensor& tensor)
      : sizes(tensor.sizes().vec()),
        strides(tensor.strides().vec()),
        offset(tensor.storage_offset()),
        type(tensor.scalar_type()),
        storage_bytes(tensor.storage().nbytes()) {}

  [[nodiscard]] at::Tensor over(at::Storage storage) const {
    return at::empty({0}, type).set_(std::move(storage), offset, sizes, strides);
  }

  std::vector<std::int64_t> sizes, strides;
  std::int64_t offset;
  c10::ScalarType type;
  size_t storage_bytes;
};

template <typename Change>
c10::IValue with_tensors_changed(const c10::IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, with_tensors_changed(list.get(i), change));
  return list;
}

// One call on the CPU that has a hollow argument, or may make one.
class HostCall {
 public:
  HostCall(const OperatorInfo& op, Stack& stack) : op_(op), stack_(stack) {
    const Values given = arguments();
    for (size_t i = 0; i < given.size(); ++i) {
      for_each_tensor(given[i], [&](const at::Tensor& tensor) {
        const bool is_simple = is_plain(tensor) && tensor.is_cpu();
        is_simple_ = is_simple_ && is_simple && !tensor.is_conj() && !tensor.is_neg();
        const bool is_replaced = is_simple && op.overwrites(i) && covers_storage(tensor);
        const Operand& one =
            operands_.emplace_back(Operand{tensor, hollow_of(tensor), op.writes(i), is_replaced});
        if (!one.hollow || is_replaced) return;
        provenance_ = std::max(provenance_, one.hollow->provenance);
        reads_hollow_ |= !one.hollow->has_values || one.hollow->derivation;
      });
    }
  }

  // False if the operator must run.
  bool put_off() {
    if (!is_simple_ || provenance_ == Provenance::kInferred) return false;
    if (!op_.keeps_hollow && !makes_more_of_absent()) return false;
    if (writes_zeros() && zero_without_pages(operands_[0])) return true;
    if (op_.name == "aten::copy_" && copies_nothing()) return finish({operands_[0].tensor});
    if (!reads_hollow_ && !initializes_weights()) return false;
    if (provenance_ == Provenance::kAbsent && witness.is_in_module_call()) return false;
    const auto writes = std::ranges::count(operands_, true, &Operand::is_written);
    const bool is_exact = provenance_ == Provenance::kExact;
    if (is_exact && (writes > 1 || operators_behind() > kMostOperators)) return false;
    return writes == 0 ? put_off_function() : put_off_writes();
  }

  void before_running() const {
    for (const Operand& one : operands_) {
      if (!one.hollow) continue;
      // An optimizer on the host takes norms of gradients, which zeros serve as well.
      const bool is_spared = one.hollow->provenance == Provenance::kDevice &&
                             (is_updating() || current_phase == Phase::kAfterBackward);
      if (!one.is_replaced && !is_spared) fill_hollow(one.tensor);
      if (one.is_replaced || (one.is_written && one.hollow->derivation)) forget_hollow(one.tensor);
    }
    if (provenance_ == Provenance::kInferred && op_.reads_values) witness.on_inferred_read();
  }

  void after_running() const {
    if (provenance_ < Provenance::kAbsent) return;
    const bool is_inferred = provenance_ == Provenance::kInferred || witness.is_in_module_call();
    const Hollow tainted = {is_inferred ? Provenance::kInferred : Provenance::kAbsent, nullptr,
                            true};
    for (const c10::IValue& result : Values(stack_).last(op_.result_count)) {
      for_each_tensor(result, [&](const at::Tensor& tensor) {
        if (is_plain(tensor) && tensor.is_cpu()) set_hollow(tensor, tainted);
      });
    }
  }

 private:
  struct Operand {
    at::Tensor tensor;
    std::optional<Hollow> hollow;
    bool is_written;
    bool is_replaced;  // all of its storage, unread
  };
  static constexpr std::int64_t kMostOperators = 4096;

  [[nodiscard]] Values arguments() const { return Values(stack_).last(op_.argument_count); }

  [[nodiscard]] std::int64_t operators_behind() const {
    std::int64_t total = 1;
    for (const Operand& one : operands_) {
      if (!one.is_replaced && one.hollow && one.hollow->derivation) {
        total += one.hollow->derivation->operators;
      }
    }
    return total;
  }

  // Norms, covariances and factors of weights that are made up, as DoRA and PiSSA take, mean no
  // more than those do.
  [[nodiscard]] bool makes_more_of_absent() const {
    return provenance_ == Provenance::kAbsent && !op_.reads_values &&
           std::ranges::none_of(operands_, &Operand::is_written) &&
           std::ranges::any_of(operands_, [](const Operand& one) { return is_large(one.tensor); });
  }

  [[nodiscard]] bool initializes_weights() const {
    return (op_.name == "aten::uniform_" || op_.name == "aten::normal_") &&
           would_stay_hollow(operands_[0].tensor);
  }

  [[nodiscard]] bool writes_zeros() const {
    if (op_.name != "aten::fill_") return op_.name == "aten::zero_";
    const c10::IValue& value = arguments()[1];
    if (value.isDouble()) return value.toDouble() == 0 && !std::signbit(value.toDouble());
    return value.isInt() && value.toInt() == 0;
  }

  bool zero_without_pages(const Operand& self) {
    const bool is_private = self.tensor.storage().data_ptr().get_deleter() ==
                            c10::GetDefaultCPUAllocator()->raw_deleter();
    if (!self.is_replaced || !is_large(self.tensor) || !is_private) return false;
    release_pages(self.tensor);
    forget_hollow(self.tensor);
    return finish({self.tensor});
  }

  // Zeros onto zeros, as when a new buffer is pinned.
  [[nodiscard]] bool copies_nothing() const {
    const Operand& to = operands_[0];
    const Operand& from = operands_[1];
    return !to.hollow && !from.hollow && to.tensor.sizes() == from.tensor.sizes() &&
           is_untouched(from.tensor) && is_untouched(to.tensor);
  }

  [[nodiscard]] bool is_worth_it(const at::Tensor& result) const {
    return is_large(result) || provenance_ == Provenance::kAbsent;
  }

  bool put_off_function() {
    Stack results;
    try {
      const HostScope scope;
      Stack shapes;
      for (const c10::IValue& value : arguments()) {
        shapes.push_back(with_tensors_changed(value, [](const at::Tensor& one) {
          return one.unsafeGetTensorImpl()->is_wrapped_number()
                     ? one
                     : at::empty_strided(one.sizes(), one.strides(),
                                         one.options().device(at::kMeta));
        }));
      }
      op_.handle->callBoxed(shapes);
      for (const c10::IValue& value : shapes) {
        if (!value.isTensor() || !value.toTensor().defined()) return false;
        const at::Tensor& shape = value.toTensor();
        // A made-up answer to whether they are finite, say, could end the program.
        const bool is_answer = provenance_ != Provenance::kExact && !shape.is_floating_point();
        if (is_answer || !is_worth_it(shape)) return false;
        results.emplace_back(
            at::empty_strided(shape.sizes(), shape.strides(), shape.options().device(at::kCPU)));
      }
      if (results.empty() || (results.size() > 1 && provenance_ == Provenance::kExact))
        return false;
    } catch (const std::exception&) {
      return false;  // the real kernel knows best what is wrong
    }
    for (const c10::IValue& one : results) make_hollow(one.toTensor(), /*is_new=*/true);
    return finish(results);
  }

  bool put_off_writes() {
    std::vector<const Operand*> written;
    for (const Operand& one : operands_) {
      if (one.is_written) written.push_back(&one);
    }
    // An `out` argument may yet be resized, and a copy between unequal shapes may be a mistake.
    const bool is_in_place = op_.returns_self || op_.result_count == 0;
    const bool fits =
        op_.name != "aten::copy_" ||
        at::is_expandable_to(operands_[1].tensor.sizes(), operands_[0].tensor.sizes());
    const auto can_stay_unwritten = [&](const Operand* one) {
      if (one->hollow && !one->hollow->has_values) return true;
      if (provenance_ == Provenance::kExact) return one->is_replaced && is_large(one->tensor);
      return written.size() > 1 || (is_worth_it(one->tensor) && covers_storage(one->tensor)) ||
             (is_large(one->tensor) && one->tensor.is_non_overlapping_and_dense());
    };
    if (!is_in_place || !fits || !std::ranges::all_of(written, can_stay_unwritten)) return false;
    for (const Operand* one : written) {
      if (covers_storage(one->tensor) || (one->hollow && !one->hollow->has_values) ||
          is_unused_buffer(one->tensor)) {
        make_hollow(one->tensor, /*is_new=*/false);
      } else if (one->tensor.is_non_overlapping_and_dense()) {
        release_pages(one->tensor);
      }
    }
    return finish(op_.returns_self ? Stack{written[0]->tensor} : Stack());
  }

  void make_hollow(const at::Tensor& result, bool is_new) const {
    watch_all_operators();
    const bool is_exact = provenance_ == Provenance::kExact;
    set_hollow(result, {provenance_, is_exact ? derivation_of(result, is_new) : nullptr});
  }

  // What gives an operand as it is now, at any later time.
  static std::function<at::Tensor()> snapshot_of(const Operand& one) {
    const Layout layout(one.tensor);
    if (one.is_replaced) return [=] { return layout.over(fresh_storage(layout.storage_bytes)); };
    if (one.hollow && one.hollow->derivation) {
      return [layout, earlier = one.hollow->derivation] { return layout.over(earlier->run()); };
    }
    const bool is_number = one.tensor.unsafeGetTensorImpl()->is_wrapped_number();
    return [copy = is_number ? one.tensor : one.tensor.clone()] { return copy; };
  }

  [[nodiscard]] std::uint64_t next_seed() const {
    const c10::IValue given = op_.argument(arguments(), "generator");
    at::Generator generator =
        given.isGenerator() ? given.toGenerator() : at::detail::getDefaultCPUGenerator();
    const std::lock_guard lock(generator.mutex());
    return generator.get<at::CPUGeneratorImpl>()->random64();
  }

  [[nodiscard]] std::shared_ptr<const Derivation> derivation_of(const at::Tensor& result,
                                                                bool is_new) const {
    const HostScope scope;
    std::vector<std::function<at::Tensor()>> snapshots;
    snapshots.reserve(operands_.size());
    for (const Operand& one : operands_) snapshots.push_back(snapshot_of(one));
    const at::Tensor placeholder = at::empty({0});
    Stack form;
    for (const c10::IValue& value : arguments()) {
      form.push_back(
          with_tensors_changed(value, [&](const at::Tensor&) { return at::Tensor(placeholder); }));
    }
    const std::optional<int> generator = op_.handle->schema().argumentIndexWithName("generator");
    const std::uint64_t seed = generator ? next_seed() : 0;
    const auto run = [=, op = &op_, layout = Layout(result)] {
      size_t next = 0;
      Stack stack;
      for (const c10::IValue& value : form) {
        stack.push_back(
            with_tensors_changed(value, [&](const at::Tensor&) { return snapshots[next++](); }));
      }
      if (generator) stack[*generator] = at::detail::createCPUGenerator(seed);
      const c10::IValue self = stack[0];
      op->handle->callBoxed(stack);
      if (!is_new) return self.toTensor().storage();
      return layout.over(fresh_storage(layout.storage_bytes)).copy_(stack[0].toTensor()).storage();
    };
    return std::make_shared<Derivation>(Derivation{run, operators_behind()});
  }

  bool finish(const Stack& results) {
    torch::jit::drop(stack_, op_.argument_count);
    stack_.insert(stack_.end(), results.begin(), results.end());
    return true;
  }

  const OperatorInfo& op_;
  Stack& stack_;
  c10::SmallVector<Operand, 4> operands_;
  Provenance provenance_ = Provenance::kExact;  // the least certain of what it reads
  bool reads_hollow_ = false;
  bool is_simple_ = true;  // all are plain tensors on the host
};

class HollowKernel : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack* stack) {
    keys = keys &
           c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    const bool is_on_host = keys.highestPriorityTypeId() == c10::DispatchKey::CPU;
    if (HostScope::active() || (!is_on_host && handle.schema().name() != "aten::copy_")) {
      return handle.redispatchBoxed(keys, stack);
    }
    std::call_once(found_, [&] { op_ = &OperatorInfo::of(handle); });
    // What a copy from the device does on the host, to convert it, is left out with the rest.
    if (is_copying_nothing && op_->name == "aten::copy_") {
      if (!is_on_host) return handle.redispatchBoxed(keys, stack);
      return torch::jit::drop(*stack, op_->argument_count - 1);
    }
    if (!is_on_host) {
      before_transfer(Values(*stack).last(op_->argument_count)[0].toTensor());
      return handle.redispatchBoxed(keys, stack);
    }
    HostCall call(*op_, *stack);
    if (call.put_off()) return;
    call.before_running();
    handle.redispatchBoxed(keys, stack);
    call.after_running();
  }

 private:
  // The device reads nothing of a hollow source, which counts as unknown.
  static void before_transfer(const at::Tensor& destination) {
    const std::optional<Hollow> hollow = hollow_of(destination);
    if (!hollow) return;
    const bool is_replaced = covers_storage(destination);
    if (!is_replaced && hollow->derivation) fill_hollow(destination);
    if (is_replaced || hollow->derivation) forget_hollow(destination);
  }

  std::once_flag found_;
  const OperatorInfo* op_ = nullptr;
};

void watch(const c10::OperatorName& name) {
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                             c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  library.impl(c10::toString(name).c_str(),
               torch::CppFunction::makeFromBoxedFunctor(std::make_unique<HollowKernel>()));
}

bool touches_host_memory(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  const auto& returns = op.schema().returns();
  const bool is_view =
      !returns.empty() && returns[0].alias_info() != nullptr && !returns[0].alias_info()->isWrite();
  if (!name.starts_with("aten::") || is_view || op.hasTag(at::Tag::inplace_view) ||
      op.hasKernelForDispatchKey(c10::DispatchKey::BackendSelect) || name == "aten::is_set_to") {
    return false;
  }
  // The last two have one kernel for all devices.
  return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || name == "aten::copy_" ||
         name == "aten::convolution";
}

void watch_all_operators() {
  static std::atomic<bool> has_begun = false;  // no lock, since the witness waits for the GIL
  if (has_begun.exchange(true)) return;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && touches_host_memory(*op)) watch(name);
  }
  witness.on_first_hollow();
}

}  // namespace

void put_off_weights(HollowWitness given) {
  witness = std::move(given);
  for (const char* name : {"aten::uniform_", "aten::normal_"}) watch({name, ""});
}

void declare_loaded(const at::Tensor& tensor, std::function<at::Tensor()> reread) {
  if (!is_plain(tensor) || !tensor.is_cpu() || !covers_storage(tensor)) return;
  if (reread && !is_large(tensor)) return;
  watch_all_operators();
  if (!reread) return set_hollow(tensor, {Provenance::kAbsent});
  const auto run = [reread = std::move(reread)] { return reread().clone().storage(); };
  set_hollow(tensor, {Provenance::kExact, std::make_shared<Derivation>(Derivation{run}), true});
}

bool would_stay_hollow(const at::Tensor& tensor) {
  if (!is_plain(tensor) || !tensor.is_cpu() || !is_large(tensor) || !covers_storage(tensor) ||
      !witness.is_building()) {
    return false;
  }
  const std::optional<Hollow> hollow = hollow_of(tensor);
  return (hollow && !hollow->has_values) || is_past_allowance(tensor);
}

HollowCopy::HollowCopy() { is_copying_nothing = true; }

HollowCopy::~HollowCopy() { is_copying_nothing = false; }

bool leave_hollow(const at::Tensor& destination) {
  const std::optional<Hollow> hollow = hollow_of(destination);
  if (hollow && !hollow->has_values && !hollow->derivation) return true;
  constexpr size_t kLeastBytes = size_t{1} << 20U;  // what is smaller is mostly read at once
  if (!witness.on_first_hollow || destination.nbytes() < kLeastBytes ||
      destination.scalar_type() == at::kBool || !destination.is_non_overlapping_and_dense()) {
    return false;
  }
  const bool is_whole = covers_storage(destination);
  if (hollow && !is_whole) return false;
  const bool is_buffer = !is_whole && is_unused_buffer(destination);
  if (!is_buffer && !is_past_allowance(destination)) return false;
  watch_all_operators();
  if (is_whole || is_buffer) {
    set_hollow(destination, {Provenance::kDevice});
  } else {
    release_pages(destination);
  }
  return true;
}

bool prepare_saving(const at::Tensor& tensor) {
  const std::optional<Hollow> hollow = hollow_of(tensor);
  if (hollow && hollow->provenance == Provenance::kExact) fill_hollow(tensor);
  return hollow && hollow->provenance >= Provenance::kAbsent;
}

void read_on_host(const at::Tensor& tensor) {
  const std::optional<Hollow> hollow = hollow_of(tensor);
  if (!hollow) return;
  fill_hollow(tensor);
  if (hollow->derivation) forget_hollow(tensor);  // it may be written to, unseen
  if (hollow->provenance == Provenance::kInferred) witness.on_inferred_read();
}

}  // namespace vramcast::probe
