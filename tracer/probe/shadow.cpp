#include "tracer/probe/shadow.h"

#include <algorithm>
#include <cstring>

#include "tracer/probe/operands.h"
#include "tracer/probe/operator_hooks.h"

namespace vramcast::probe {
namespace {

using Treatment = OperatorInfo::Treatment;

thread_local ShadowedCall* innermost_shadowed = nullptr;

template <typename Element>
void fill_as(void* destination, size_t bytes, float value) {
  std::fill_n(static_cast<Element*>(destination), bytes / sizeof(Element), Element(value));
}

// A float is guessed to be 1: finite, positive, and safe to divide by or take the logarithm of.
// An integer is 0, which is a valid index, and a condition is false.
double fill_with_guess(void* destination, size_t bytes, c10::ScalarType type, Contents contents) {
  switch (type) {
    case c10::kDouble:
      fill_as<double>(destination, bytes, 1);
      return 1;
    case c10::kFloat:
      fill_as<float>(destination, bytes, 1);
      return 1;
    case c10::kHalf:
      fill_as<c10::Half>(destination, bytes, 1);
      return 1;
    case c10::kBFloat16:
      fill_as<c10::BFloat16>(destination, bytes, 1);
      return 1;
    default:
      const int value = type == c10::kBool && contents == Contents::kAssumedTrue ? 1 : 0;
      std::memset(destination, value, bytes);
      return value;
  }
}

std::int64_t count_behind(const c10::IValue& result) {
  if (result.isBool()) return result.toBool() ? 1 : 0;
  return result.toTensor().dim() == 0 ? 1 : result.toTensor().size(0);
}

}  // namespace

ShadowedCall::ShadowedCall(const OperatorInfo& op, Values arguments)
    : op_(op), outer_(std::exchange(innermost_shadowed, this)) {
  const bool copies_to_host = op.treatment == Treatment::kCopy &&
                              is_plain(arguments[0].toTensor()) && arguments[0].toTensor().is_cpu();
  if (copies_to_host || op.treatment == Treatment::kReadScalar) {
    const at::Tensor& source = arguments[copies_to_host ? 1 : 0].toTensor();
    source_type_ = source.scalar_type();
    inputs_ = contents_of(source);
    return;
  }
  survey(arguments);
  const bool has_twin = op.treatment == Treatment::kCompute || op.treatment == Treatment::kCopy;
  if (has_twin && small_ && inputs_ == Contents::kKnown) twin_.emplace(op, arguments);
  if (!op.counts_on_device || !is_plain(arguments[0].toTensor())) return;
  if (twin_ && twin_->run()) {
    count_ = count_behind(twin_->results()[0]);
  } else if (op.dynamic_shape) {
    // Every element: the most memory that it could take.
    count_ = arguments[0].toTensor().numel();
    record_guess(static_cast<double>(*count_));
  }
}

ShadowedCall::~ShadowedCall() { innermost_shadowed = outer_; }

void ShadowedCall::survey(Values arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (op_.writes(i)) written_.emplace_back(tensor);
      if (inputs_ == Contents::kUnknown) return;
      small_ = small_ && is_small(tensor);
      if (op_.overwrites(i)) return;
      const Contents contents = contents_of(tensor);
      if (contents != Contents::kKnown) {
        inputs_ = contents == Contents::kAssumedTrue ? contents : Contents::kUnknown;
      }
    });
  }
}

void ShadowedCall::finish(Values results) {
  if (only_reads_back()) return;
  if (op_.treatment == Treatment::kAssumeTrue && inputs_ == Contents::kKnown) return;
  for (const c10::IValue& result : results) {
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      written_.emplace_back(tensor);
      small_ = small_ && is_small(tensor);
    });
  }
  Contents contents = Contents::kUnknown;
  if (twin_ && small_ && !written_.empty() && twin_->run() && twin_->deliver(results)) {
    contents = Contents::kKnown;
  } else if (op_.treatment == Treatment::kAssumeTrue ||
             (op_.keeps_truth && inputs_ == Contents::kAssumedTrue)) {
    contents = Contents::kAssumedTrue;
  }
  for (const WrittenPart& part : written_) part.now_holds(contents);
}

bool ShadowedCall::read_back(void* destination, const void*, size_t bytes) {
  return innermost_shadowed != nullptr && innermost_shadowed->serve(destination, bytes);
}

bool ShadowedCall::serve(void* destination, size_t bytes) const {
  if (only_reads_back() && inputs_ == Contents::kKnown) return false;
  const ShadowedCall* reader = this;
  while (reader->only_reads_back() && reader->outer_ != nullptr) reader = reader->outer_;
  if (reader->count_ && bytes <= sizeof(std::int64_t)) {
    std::memcpy(destination, &*reader->count_, bytes);  // little-endian, so any width will do
  } else {
    reader->record_guess(
        fill_with_guess(destination, bytes, source_type_.value_or(c10::kByte), inputs_));
  }
  return true;
}

void ShadowedCall::record_guess(double value) const {
  vramcast_guess(op_.trace_id(), current_stack(), value, op_.dynamic_shape);
}

}  // namespace vramcast::probe
