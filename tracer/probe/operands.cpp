#include "tracer/probe/operands.h"

#include <ATen/SparseTensorImpl.h>

#include <array>
#include <atomic>
#include <bit>

namespace vramcast::probe {
namespace {

bool has_cuda_key(const at::Tensor& tensor) {
  return tensor.key_set().has_backend(c10::BackendComponent::CUDABit);
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::DispatchKeySet keys = impl.key_set();
  return keys.has(c10::DispatchKey::Dense) && !keys.has(c10::DispatchKey::Python) &&
         !keys.has(c10::DispatchKey::Functionalize) &&
         !keys.has(c10::DispatchKey::FuncTorchBatched) &&
         !keys.has(c10::DispatchKey::FuncTorchGradWrapper) &&
         !keys.has(c10::DispatchKey::Batched) && impl.unsafe_storage() &&
         !impl.has_symbolic_sizes_strides();
}

const void* storage_address(const at::Tensor& tensor) {
  if (!is_plain(tensor) || !has_cuda_key(tensor)) return nullptr;
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}

std::pair<at::Tensor, at::Tensor> sparse_parts(const at::Tensor& tensor) {
  const auto* impl = dynamic_cast<const at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
  if (impl == nullptr) return {};
  return {impl->indices(), impl->values()};
}

std::uint32_t type_name_id(c10::ScalarType type) {
  static std::array<std::atomic<std::uint32_t>, c10::NumScalarTypes + 1> ids{};
  std::atomic<std::uint32_t>& id = ids.at(static_cast<size_t>(type));
  if (id == 0) id = string_id(c10::toString(type));
  return id;
}

OperandEncoder& OperandEncoder::current() {
  thread_local OperandEncoder encoder;
  return encoder;
}

OperandEncoder& OperandEncoder::fresh() {
  OperandEncoder& encoder = current();
  encoder.words_.clear();
  encoder.storages_.clear();
  encoder.mentions_cuda_ = false;
  return encoder;
}

OperandEncoder& OperandEncoder::add(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    words_.push_back(kNoneTag);
    return *this;
  }
  const bool on_gpu = has_cuda_key(tensor);
  mentions_cuda_ |= on_gpu;
  if (!is_plain(tensor)) {
    add_word(kTextTag, string_id("Tensor"));
    return *this;
  }
  words_.insert(words_.end(),
                {kTensorTag, type_name_id(tensor.scalar_type()), tensor.element_size(),
                 tensor.storage_offset(), tensor.requires_grad() ? 1 : 0,
                 on_gpu ? tensor.device().index() : -1, tensor.dim()});
  words_.insert(words_.end(), tensor.sizes().begin(), tensor.sizes().end());
  words_.insert(words_.end(), tensor.strides().begin(), tensor.strides().end());
  storages_.push_back(storage_address(tensor));
  return *this;
}

OperandEncoder& OperandEncoder::add(Values values) {
  for (const c10::IValue& value : values) add_value(value);
  return *this;
}

void OperandEncoder::add_value(const c10::IValue& value) {
  if (value.isTensor()) {
    add(value.toTensor());
  } else if (value.isNone()) {
    words_.push_back(kNoneTag);
  } else if (value.isInt()) {
    add_word(kIntegerTag, value.toInt());
  } else if (value.isBool()) {
    add_word(kBooleanTag, value.toBool() ? 1 : 0);
  } else if (value.isDouble()) {
    add_word(kRealTag, std::bit_cast<std::int64_t>(value.toDouble()));
  } else if (value.isList()) {
    const auto items = value.toListRef();
    add_word(kListTag, static_cast<std::int64_t>(items.size()));
    for (const c10::IValue& item : items) add_value(item);
  } else if (value.isDevice()) {
    mentions_cuda_ |= value.toDevice().is_cuda();
    add_word(kTextTag, string_id(value.toDevice().str()));
  } else {
    add_word(kTextTag, string_id(value.isString() ? value.toStringRef() : value.tagKind()));
  }
}

const EncodedOperands* OperandEncoder::encoded() {
  encoded_ = {words_.data(), words_.size(), storages_.data(), storages_.size()};
  return &encoded_;
}

}  // namespace vramcast::probe
