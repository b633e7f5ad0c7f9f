#include "simulator/timing/streaming_work.h"

#include <cmath>
#include <optional>

namespace vramcast {
namespace {

using StreamKind = StreamingWork::Kind;

const SizedTensor& largest_of(const SizedCall& call) {
  const SizedTensor* largest = call.results.empty() ? call.arguments.data() : call.results.data();
  for (const auto& tensors : {call.results, call.arguments}) {
    for (const SizedTensor& one : tensors) {
      if (one.elements() > largest->elements()) largest = &one;
    }
  }
  return *largest;
}

const pb::Operator::Parameter& parameter_of(const SizedCall& call, const SizedTensor& tensor) {
  return tensor.position < call.op.parameters_size() ? call.op.parameters(tensor.position)
                                                     : pb::Operator::Parameter::default_instance();
}

// Each tensor counts for no more than `most`.
double traffic(const SizedCall& call, double most) {
  const bool overwrites_first = call.is(Trait::kOverwrites);
  double bytes = 0;
  for (const SizedTensor& result : call.results) bytes += std::min(result.bytes(), most);
  const SizedTensor* last = nullptr;
  for (const SizedTensor& one : call.arguments) {
    const auto& parameter = parameter_of(call, one);
    const bool is_repeat = last != nullptr && one.storage != StorageId::kNone &&
                           last->storage == one.storage && last->offset == one.offset;
    const bool is_only_written = (overwrites_first && one.position == 0) ||
                                 (parameter.written() && parameter.name() == "out");
    if (!is_repeat && !is_only_written) bytes += std::min(one.bytes(), most);
    // An operator on lists returns nothing, and a profile does not show what any returned.
    const bool is_written = call.op.parameters().empty() ? one.position == 0 : parameter.written();
    if (call.results.empty() && is_written) bytes += std::min(one.bytes(), most);
    last = &one;
  }
  return bytes;
}

// Which dimension, from the end, is next to itself in memory; 0 if none is.
std::ptrdiff_t innermost_of(const SizedTensor& tensor) {
  for (size_t i = std::min(tensor.sizes.size(), tensor.strides.size()); i-- > 0;) {
    if (tensor.strides[i] == 1 && tensor.sizes[i] > 1) {
      return static_cast<std::ptrdiff_t>(i) - std::ssize(tensor.sizes);
    }
  }
  return 0;
}

bool is_laid_out_like(const SizedTensor& tensor, const SizedTensor& model) {
  if (!std::ranges::equal(tensor.sizes, model.sizes)) return false;
  for (size_t i = 0;
       i < std::min({tensor.strides.size(), model.strides.size(), model.sizes.size()}); ++i) {
    if (tensor.sizes[i] > 1 && tensor.strides[i] != model.strides[i]) return false;
  }
  return true;
}

// PyTorch loads whole vectors only where all operands have one layout, and it need not convert.
StreamKind pointwise_kind(const SizedCall& call, const SizedTensor& largest) {
  if (call.takes_lists() || call.is(Trait::kDropsOut)) return StreamingWork::kPointwise;
  StreamKind kind = StreamingWork::kPointwise;
  for (const SizedTensor& one : call.arguments) {
    if (one.elements() <= 1) continue;
    if (one.elements() == largest.elements() && innermost_of(one) * innermost_of(largest) != 0 &&
        innermost_of(one) != innermost_of(largest)) {
      return StreamingWork::kTransposing;
    }
    if (!is_laid_out_like(one, largest) || one.element_bytes != largest.element_bytes) {
      kind = StreamingWork::kStrided;
    }
  }
  return kind;
}

// Few elements of the table that is indexed are touched.
StreamingWork indexed_work(const SizedCall& call, const SizedTensor& largest) {
  const bool is_in_place = call.is(Trait::kInPlace);
  const auto counted =
      is_in_place && !call.arguments.empty() ? call.arguments.subspan(1) : call.results;
  const auto picked = std::ranges::max_element(counted, {}, &SizedTensor::bytes);
  const SizedTensor& touched = picked == counted.end() ? largest : *picked;
  return {StreamingWork::kIndexed, traffic(call, touched.bytes()), touched.elements()};
}

// Each of these takes a block for a row, or for a channel.
std::optional<StreamingWork> normalizing_work(const SizedCall& call, StreamingWork work,
                                              const SizedTensor& largest) {
  const bool is_backward = call.is(Trait::kOfBackward);
  if (call.is(Trait::kOfSoftmax)) {
    work.kind = is_backward ? StreamingWork::kSoftmaxBackward : StreamingWork::kSoftmax;
    const pb::Value& dimension = argument(call.op, call.values, "dim");
    work.run = largest.size(dimension.has_integer() ? dimension.integer() : -1);
    // A longer row does not fit a warp's registers, and is read again for each step.
    constexpr double kLongestInWarp = 1024;
    if (!is_backward && work.run > kLongestInWarp) work.kind = StreamingWork::kLongSoftmax;
  } else if (call.is(Trait::kOfRowNorm) || call.is(Trait::kOfGroupNorm)) {
    work.kind = is_backward ? StreamingWork::kLayerNormBackward : StreamingWork::kLayerNorm;
    work.run = largest.size(-1) * (call.is(Trait::kOfGroupNorm) ? largest.size(-2) : 1);
  } else if (call.is(Trait::kOfBatchNorm)) {
    work.kind = is_backward ? StreamingWork::kBatchNormBackward : StreamingWork::kBatchNorm;
    if (const pb::Value& trains = argument(call.op, call.values, "training");
        trains.has_boolean() && !trains.boolean()) {
      work.kind = StreamingWork::kBatchNormInference;
      return work;
    }
    // With the channels last, the blocks share out the pixels.
    if (innermost_of(largest) == 1 - std::ssize(largest.sizes)) return work;
    work.run = work.elements / std::max(largest.size(0) * largest.size(1), 1.0);
    work.blocks = largest.size(1);
  } else {
    return std::nullopt;
  }
  return work;
}

}  // namespace

StreamingWork streaming_work(const SizedCall& call) {
  const SizedTensor& largest = largest_of(call);
  if (call.is(Trait::kScattered)) {
    return indexed_work(call, largest);
  }
  StreamingWork work = {.bytes = traffic(call, HUGE_VAL), .elements = largest.elements()};
  if (const auto normalizing = normalizing_work(call, work, largest)) return *normalizing;
  const bool shrinks = !call.results.empty() && call.results[0].elements() < work.elements;
  if (call.is(Trait::kResamples)) {
    work.kind =
        call.is(Trait::kOfBackward) ? StreamingWork::kPoolingBackward : StreamingWork::kPooling;
  } else if (shrinks && !call.takes_lists()) {
    work.kind = StreamingWork::kReduction;
    work.run = work.elements / std::max(call.results[0].elements(), 1.0);
  } else {
    work.kind = call.is(Trait::kJoins) ? StreamingWork::kStrided : pointwise_kind(call, largest);
  }
  return work;
}

}  // namespace vramcast
