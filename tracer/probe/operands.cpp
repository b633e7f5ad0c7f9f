#include "tracer/probe/operands.h"

#include <ATen/SparseTensorImpl.h>
#include <c10/util/flat_hash_map.h>

#include <array>
#include <atomic>
#include <bit>

namespace vramcast::probe {
namespace {

bool has_cuda_key(const at::Tensor& tensor) {
  return tensor.key_set().has_backend(c10::BackendComponent::CUDABit);
}

const void* start_of_storage(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}

// Asking the recorder takes the lock that its own thread works under.
std::uint32_t text_id(const std::string& text) {
  thread_local ska::flat_hash_map<std::string, std::uint32_t> known;
  std::uint32_t& id = known[text];
  return id != 0 ? id : id = string_id(text);
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::DispatchKeySet keys = impl.key_set();
  return keys.has(c10::DispatchKey::Dense) && !keys.has(c10::DispatchKey::Python) &&
         !keys.has(c10::DispatchKey::Functionalize) && !keys.has(c10::DispatchKey::ZeroTensor) &&
         !keys.has(c10::DispatchKey::FuncTorchBatched) &&
         !keys.has(c10::DispatchKey::FuncTorchGradWrapper) &&
         !keys.has(c10::DispatchKey::Batched) && impl.unsafe_storage() &&
         !impl.has_symbolic_sizes_strides();
}

const void* storage_address(const at::Tensor& tensor) {
  return is_plain(tensor) && has_cuda_key(tensor) ? start_of_storage(tensor) : nullptr;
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
    add_word(kTextTag, text_id("Tensor"));
    return *this;
  }
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const at::IntArrayRef sizes = impl.sizes();
  const at::IntArrayRef strides = impl.strides();
  constexpr size_t kFixedWords = 7;
  const size_t start = words_.size();
  words_.resize_for_overwrite(start + kFixedWords + 2 * sizes.size());
  std::int64_t* word = &words_[start];
  *word++ = kTensorTag;
  *word++ = type_name_id(tensor.scalar_type());
  *word++ = tensor.element_size();
  *word++ = impl.storage_offset();
  *word++ = impl.requires_grad() ? 1 : 0;
  *word++ = on_gpu ? impl.device().index() : -1;
  *word++ = std::ssize(sizes);
  for (size_t i = 0; i < sizes.size(); ++i) {
    word[i] = sizes[i];
    word[sizes.size() + i] = strides[i];
  }
  storages_.push_back(on_gpu ? start_of_storage(tensor) : nullptr);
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
    thread_local std::pair<c10::Device, std::uint32_t> last = {c10::kCPU, 0};
    if (last.second == 0 || last.first != value.toDevice())
      last = {value.toDevice(), string_id(value.toDevice().str())};
    add_word(kTextTag, last.second);
  } else {
    add_word(kTextTag, text_id(value.isString() ? value.toStringRef() : value.tagKind()));
  }
}

const EncodedOperands* OperandEncoder::encoded() {
  encoded_ = {words_.data(), words_.size(), storages_.data(), storages_.size()};
  return &encoded_;
}

}  // namespace vramcast::probe
