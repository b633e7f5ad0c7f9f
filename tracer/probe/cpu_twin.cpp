#include "tracer/probe/cpu_twin.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <malloc.h>

#include <atomic>

#include "tracer/probe/made_up_values.h"

namespace vramcast::probe {
namespace {

thread_local bool on_host = false;
Substitute& substitute_kernel = *new Substitute;

// Seeded, so that a trace is the same on every run.
at::Generator& own_generator() {
  static auto& generator = *new at::Generator(at::detail::createCPUGenerator(0));
  return generator;
}

// For an operator that takes no generator, and would draw from the program's.
class BorrowedGenerator {
 public:
  BorrowedGenerator() { exchange_states(); }
  BorrowedGenerator(const BorrowedGenerator&) = delete;
  BorrowedGenerator& operator=(const BorrowedGenerator&) = delete;
  ~BorrowedGenerator() { exchange_states(); }

 private:
  static void exchange_states() {
    at::Generator programs = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock(programs.mutex(), own_generator().mutex());
    const at::Tensor state = programs.get_state();
    programs.set_state(own_generator().get_state());
    own_generator().set_state(state);
  }
};

// glibc seldom reuses the aligned blocks that results were in, and keeps their pages.
void note_computed(size_t bytes) {
  constexpr size_t kBetweenTrims = size_t{128} << 20U;
  static std::atomic<size_t> computed = 0;
  if ((computed += bytes) < kBetweenTrims) return;
  computed = 0;
  ::malloc_trim(0);
}

bool copy_result(const c10::IValue& real, const c10::IValue& computed) {
  if (computed.isNone()) return true;
  if (real.isList() && computed.isList()) {
    const auto real_items = real.toListRef();
    const auto items = computed.toListRef();
    return real_items.empty() || std::equal(real_items.begin(), real_items.end(), items.begin(),
                                            items.end(), copy_result);
  }
  if (!real.isTensor() || !real.toTensor().defined() || !real.toTensor().is_cuda()) return true;
  const at::Tensor& tensor = real.toTensor();
  if (tensor.numel() == 0) return true;
  if (!computed.toTensor().defined() || tensor.sizes() != computed.toTensor().sizes()) return false;
  if (!tensor.is_sparse()) {
    host_view(tensor).copy_(computed.toTensor());
    constexpr size_t kMostInHeap = size_t{1} << 20U;
    if (tensor.nbytes() <= kMostInHeap) note_computed(tensor.nbytes());
    return true;
  }
  const auto [indices, values] = sparse_parts(tensor);
  const auto [computed_indices, computed_values] = sparse_parts(computed.toTensor());
  return copy_result(indices, computed_indices) && copy_result(values, computed_values);
}

}  // namespace

HostScope::HostScope(bool keep_autograd)
    : was_active_(std::exchange(on_host, true)),
      keys_(keep_autograd ? c10::default_included_set
                          : c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
            keep_autograd
                ? c10::default_excluded_set
                : c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView) {}

HostScope::~HostScope() { on_host = was_active_; }

bool HostScope::active() { return on_host; }

at::Tensor host_view(const at::Tensor& tensor) {
  if (tensor.is_sparse() && tensor.is_cuda()) {
    const auto [indices, values] = sparse_parts(tensor);
    return at::_sparse_coo_tensor_unsafe(
        host_view(indices), host_view(values), tensor.sizes(),
        at::TensorOptions(tensor.scalar_type()).layout(at::kSparse), tensor.is_coalesced());
  }
  if (!tensor.is_cuda()) return tensor;
  const auto options = at::TensorOptions().dtype(tensor.scalar_type());
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
  at::Tensor view = at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(),
                                  tensor.strides(), options);
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

void set_substitute(Substitute substitute) { substitute_kernel = std::move(substitute); }

CpuTwin::CpuTwin(const OperatorInfo& op, Values arguments) : op_(op) {
  const HostScope scope;
  stack_.resize(arguments.size());
  try {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_generator = op.handle->schema().arguments()[i].name() == "generator";
      stack_[i] = is_generator ? own_generator() : on_cpu(arguments[i], i);
    }
  } catch (const std::exception&) {
    succeeded_ = false;
  }
}

CpuTwin CpuTwin::on_samples(const OperatorInfo& op, Values arguments) {
  const HostScope scope;
  CpuTwin twin(op);
  for (const c10::IValue& value : arguments) {
    const bool is_sampled =
        value.isTensor() && value.toTensor().defined() && value.toTensor().is_cuda();
    twin.stack_.push_back(is_sampled ? made_up_sample(value.toTensor().scalar_type()) : value);
  }
  return twin;
}

c10::IValue CpuTwin::on_cpu(const c10::IValue& value, size_t argument) {
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (value.isList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, on_cpu(list.get(i), argument));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  if (!op_.writes(argument)) return host_view(tensor);
  TORCH_CHECK(is_plain(tensor));
  // An `out` argument may yet be resized, so its values are delivered through the results.
  const bool is_result = !op_.handle->schema().returns().empty();
  if (is_result && op_.handle->schema().arguments()[argument].is_out()) {
    return at::empty(op_.dynamic_shape ? at::IntArrayRef{0} : tensor.sizes(),
                     at::TensorOptions().dtype(tensor.scalar_type()));
  }
  const at::Tensor view = host_view(tensor);
  at::Tensor copy = op_.overwrites(argument) ? at::empty_like(view) : view.clone();
  if (tensor.is_cuda() && !(is_result && argument == 0 && op_.returns_self)) {
    written_.emplace_back(view, copy);
  }
  return copy;
}

// The CPU lacks some of the GPU's types: half precision for transforms, integers for histograms.
void CpuTwin::call_kernel() {
  torch::jit::Stack widened = stack_;
  try {
    op_.handle->callBoxed(stack_);
  } catch (const c10::Error&) {
    if (!written_.empty()) throw;
    for (c10::IValue& value : widened) {
      if (!value.isTensor() || !value.toTensor().defined()) continue;
      const c10::ScalarType type = value.toTensor().scalar_type();
      if (op_.name == "aten::histc") value = value.toTensor().to(at::kDouble);
      if (type == at::kHalf || type == at::kBFloat16) value = value.toTensor().to(at::kFloat);
    }
    stack_ = std::move(widened);
    op_.handle->callBoxed(stack_);
  }
}

bool CpuTwin::run() {
  if (succeeded_) return *succeeded_;
  const bool substitutes = op_.treatment == OperatorInfo::Treatment::kSubstitute;
  const HostScope scope(substitutes);
  try {
    std::optional<BorrowedGenerator> generator;
    if (op_.draws_from_default_generator) generator.emplace();
    if (substitutes) {
      substitute_kernel(op_, stack_);
    } else {
      call_kernel();
    }
    succeeded_ = true;
  } catch (const std::exception&) {
    succeeded_ = false;
  }
  return *succeeded_;
}

bool CpuTwin::is_plausible() const {
  const HostScope scope;
  bool plausible = true;
  for (const c10::IValue& result : stack_) {
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      // Nothing is defined on the 8-bit types.
      if (!tensor.is_floating_point() || tensor.is_sparse() || tensor.element_size() == 1) return;
      const at::Tensor bad = tensor.numel() == 1 ? tensor.isfinite().logical_not() : tensor.isnan();
      plausible = plausible && !bad.any().item<bool>();
    });
  }
  return plausible;
}

bool CpuTwin::deliver(Values real_results) {
  const HostScope scope;
  try {
    for (auto& [memory, copy] : written_) memory.copy_(copy);
    // The GPU's kernels also return the counts that were not asked for.
    for (c10::IValue& result : stack_) {
      const bool is_empty = result.isTensor() && result.toTensor().numel() == 0;
      if (is_empty && op_.purpose == OperatorInfo::Purpose::kUnique) result = c10::IValue();
    }
    return std::equal(real_results.begin(), real_results.end(), stack_.begin(), stack_.end(),
                      copy_result);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace vramcast::probe
