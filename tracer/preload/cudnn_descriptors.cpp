#include "tracer/preload/cudnn_descriptors.h"

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "tracer/cudnn/convolution_attributes.h"
#include "tracer/preload/listeners.h"

namespace vramcast::device {
namespace {

using Numbers = std::vector<std::int64_t>;

struct Followed {
  cudnnBackendDescriptorType_t type{};
  std::map<cudnnBackendAttributeName_t, Numbers> attributes;  // pointers and enums too
  std::shared_ptr<const Convolution> problem;

  [[nodiscard]] Convolution::Numbers numbers(cudnnBackendAttributeName_t name) const {
    Convolution::Numbers padded{};
    if (const auto found = attributes.find(name); found != attributes.end()) {
      const Numbers& all = found->second;
      std::copy_n(all.begin(), std::min(all.size(), padded.size()), padded.begin());
    }
    return padded;
  }

  [[nodiscard]] std::int64_t number(cudnnBackendAttributeName_t name) const {
    return numbers(name)[0];
  }
};

struct Descriptors {
  std::unordered_map<std::int64_t, Followed> by_address;

  Followed* find(cudnnBackendDescriptor_t descriptor) {
    const auto found = by_address.find(reinterpret_cast<std::int64_t>(descriptor));
    return found == by_address.end() ? nullptr : &found->second;
  }

  [[nodiscard]] const Followed& part(const Followed& whole,
                                     cudnnBackendAttributeName_t name) const {
    static const auto* const kMissing = new Followed;
    const auto found = by_address.find(whole.number(name));
    return found == by_address.end() ? *kMissing : found->second;
  }
};

Convolution::Operand operand(const Followed& tensor) {
  return {tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES),
          tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
          static_cast<std::int32_t>(tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE))};
}

std::shared_ptr<const Convolution> read_operation(const Descriptors& all,
                                                  const Followed& operation) {
  const auto* names =
      std::ranges::find(kConvolutionAttributes, operation.type, &ConvolutionAttributes::operation);
  if (names == kConvolutionAttributes.end()) return nullptr;
  const Followed& geometry = all.part(operation, names->geometry);
  auto problem = std::make_shared<Convolution>();
  problem->direction = static_cast<Convolution::Direction>(names - kConvolutionAttributes.begin());
  problem->spatial_dimensions = geometry.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  problem->input = operand(all.part(operation, names->input));
  problem->filter = operand(all.part(operation, names->filter));
  problem->output = operand(all.part(operation, names->output));
  problem->padding = geometry.numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  problem->stride = geometry.numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  problem->dilation = geometry.numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  problem->compute_type =
      static_cast<std::int32_t>(geometry.number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE));
  const std::int64_t spatial = problem->spatial_dimensions;
  return spatial >= 1 && spatial + 2 <= Convolution::kMostDimensions ? problem : nullptr;
}

std::shared_ptr<const Convolution> read_heuristic(const Descriptors& all,
                                                  const Followed& heuristic) {
  auto problem = all.part(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).problem;
  const auto mode = static_cast<std::int32_t>(heuristic.number(CUDNN_ATTR_ENGINEHEUR_MODE));
  // The fallback list is the second part of every ladder, not a ladder of its own.
  if (!problem || mode == CUDNN_HEUR_MODE_FALLBACK) return problem;
  auto with_mode = std::make_shared<Convolution>(*problem);
  with_mode->heuristic_mode = mode;
  return with_mode;
}

std::shared_ptr<const Convolution> read_problem(const Descriptors& all, const Followed& followed) {
  switch (followed.type) {
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      if (followed.numbers(CUDNN_ATTR_OPERATIONGRAPH_OPS)[1] != 0) return nullptr;
      return all.part(followed, CUDNN_ATTR_OPERATIONGRAPH_OPS).problem;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return read_heuristic(all, followed);
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      return all.part(followed, CUDNN_ATTR_ENGINE_OPERATION_GRAPH).problem;
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      return all.part(followed, CUDNN_ATTR_ENGINECFG_ENGINE).problem;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return all.part(followed, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).problem;
    default:
      return read_operation(all, followed);
  }
}

template <typename Element>
Numbers widened(const void* values, std::int64_t count) {
  const auto* first = static_cast<const Element*>(values);
  return Numbers(first, first + count);
}

}  // namespace

void descriptor_created(cudnnBackendDescriptor_t descriptor, cudnnBackendDescriptorType_t type) {
  Locked<Descriptors>()->by_address[reinterpret_cast<std::int64_t>(descriptor)] = {type, {}, {}};
}

void descriptor_destroyed(cudnnBackendDescriptor_t descriptor) {
  Locked<Descriptors>()->by_address.erase(reinterpret_cast<std::int64_t>(descriptor));
}

void attribute_set(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  const Locked<Descriptors> all;
  Followed* followed = all->find(descriptor);
  if (followed == nullptr || values == nullptr) return;
  if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_BACKEND_DESCRIPTOR ||
      type == CUDNN_TYPE_VOID_PTR) {
    followed->attributes[name] = widened<std::int64_t>(values, count);
  } else if (type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_HEUR_MODE) {
    followed->attributes[name] = widened<std::int32_t>(values, count);
  }
}

void descriptor_finalized(cudnnBackendDescriptor_t descriptor) {
  const Locked<Descriptors> all;
  Followed* followed = all->find(descriptor);
  if (followed != nullptr && !followed->problem) followed->problem = read_problem(*all, *followed);
}

void inherit_problem(cudnnBackendDescriptor_t heir, cudnnBackendDescriptor_t from) {
  const Locked<Descriptors> all;
  Followed* config = all->find(heir);
  const Followed* heuristic = all->find(from);
  if (config != nullptr && heuristic != nullptr) config->problem = heuristic->problem;
}

std::optional<Convolution> problem_of(cudnnBackendDescriptor_t descriptor) {
  const Locked<Descriptors> all;
  const Followed* followed = all->find(descriptor);
  if (followed == nullptr || !followed->problem) return std::nullopt;
  return *followed->problem;
}

cudnnBackendDescriptor_t config_of(cudnnBackendDescriptor_t plan) {
  const Locked<Descriptors> all;
  const Followed* followed = all->find(plan);
  if (followed == nullptr) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<cudnnBackendDescriptor_t>(
      followed->number(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
}

const void* workspace_of(cudnnBackendDescriptor_t variant_pack) {
  const Locked<Descriptors> all;
  const Followed* pack = all->find(variant_pack);
  if (pack == nullptr) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const void*>(pack->number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
}

}  // namespace vramcast::device
