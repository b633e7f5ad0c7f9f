#include "tracer/cudnn/workspace_ladder.h"

#include <algorithm>

#include "tracer/cudnn/convolution_attributes.h"
#include "tracer/cudnn/matrix_product.h"

namespace vramcast {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

// Owns the descriptors of one question. cuDNN's status is not checked call by call: an invalid
// descriptor makes every one that is built on it invalid, and the heuristic then lists nothing.
class Question {
 public:
  Question(const CudnnLibrary& cudnn, const Convolution& convolution, cudnnHandle_t handle)
      : cudnn_(cudnn), convolution_(convolution), graph_(graph(handle)) {}
  Question(const Question&) = delete;
  Question& operator=(const Question&) = delete;
  ~Question() { std::for_each(owned_.rbegin(), owned_.rend(), cudnn_.destroy); }

  void add_workspaces(std::int32_t mode, std::vector<std::int64_t>& ladder) {
    for (Descriptor config : configs(mode)) {
      std::int64_t bytes = 0;
      if (get(config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) != 1)
        continue;
      bytes = workspace_on_gpu(cudnn_, convolution_, bytes);
      if (std::ranges::find(ladder, bytes) == ladder.end() && pytorch_accepts(config)) {
        ladder.push_back(bytes);
      }
    }
  }

 private:
  Descriptor create(cudnnBackendDescriptorType_t type) {
    Descriptor descriptor = nullptr;
    if (cudnn_.create(type, &descriptor) == CUDNN_STATUS_SUCCESS) owned_.push_back(descriptor);
    return descriptor;
  }

  std::int64_t get(Descriptor descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, std::int64_t room, void* values) const {
    std::int64_t count = 0;
    return cudnn_.get(descriptor, name, type, room, &count, values) == 0 ? count : 0;
  }

  void link(Descriptor descriptor, cudnnBackendAttributeName_t name, Descriptor part) const {
    cudnn_.set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
  }

  Descriptor tensor(const Convolution::Operand& operand, std::int64_t id) {
    Descriptor tensor = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    const std::int64_t rank = convolution_.spatial_dimensions + 2;
    cudnn_.set(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &operand.type);
    cudnn_.set(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, operand.sizes.data());
    cudnn_.set(tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, operand.strides.data());
    cudnn_.set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    cudnn_.set(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &operand.alignment);
    cudnn_.finalize(tensor);
    return tensor;
  }

  Descriptor geometry() {
    Descriptor geometry = create(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    const std::int64_t spatial = convolution_.spatial_dimensions;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    cudnn_.set(geometry, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
               &convolution_.compute_type);
    cudnn_.set(geometry, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    cudnn_.set(geometry, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &spatial);
    for (const auto& [name, numbers] :
         {std::pair{CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &convolution_.padding},
          {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &convolution_.padding},
          {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &convolution_.stride},
          {CUDNN_ATTR_CONVOLUTION_DILATIONS, &convolution_.dilation}}) {
      cudnn_.set(geometry, name, CUDNN_TYPE_INT64, spatial, numbers->data());
    }
    cudnn_.finalize(geometry);
    return geometry;
  }

  void set_scalar(Descriptor operation, cudnnBackendAttributeName_t name, double value) const {
    const auto single = static_cast<float>(value);
    if (convolution_.compute_type == CUDNN_DATA_DOUBLE) {
      cudnn_.set(operation, name, CUDNN_TYPE_DOUBLE, 1, &value);
    } else {
      cudnn_.set(operation, name, CUDNN_TYPE_FLOAT, 1, &single);
    }
  }

  Descriptor graph(cudnnHandle_t handle) {
    const auto& names = kConvolutionAttributes.at(static_cast<size_t>(convolution_.direction));
    Descriptor operation = create(names.operation);
    link(operation, names.input, tensor(convolution_.input, 'x'));
    link(operation, names.filter, tensor(convolution_.filter, 'w'));
    link(operation, names.output, tensor(convolution_.output, 'y'));
    link(operation, names.geometry, geometry());
    set_scalar(operation, names.alpha, 1);
    set_scalar(operation, names.beta, 0);
    cudnn_.finalize(operation);
    Descriptor graph = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    link(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    cudnn_.set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    cudnn_.finalize(graph);
    return graph;
  }

  std::vector<Descriptor> configs(std::int32_t mode) {
    Descriptor heuristic = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    link(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_);
    cudnn_.set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (cudnn_.finalize(heuristic) != CUDNN_STATUS_SUCCESS) return {};
    const auto results = [&](std::vector<Descriptor>& into) {
      return static_cast<size_t>(get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(into), into.data()));
    };
    std::vector<Descriptor> configs;
    configs.resize(results(configs));
    for (Descriptor& config : configs) config = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    if (!configs.empty()) configs.resize(std::min(configs.size(), results(configs)));
    return configs;
  }

  // The filter of PyTorch's Conv_v8.cpp.
  bool pytorch_accepts(Descriptor config) {
    Descriptor engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    std::array<cudnnBackendNumericalNote_t, size_t{2} * CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
    const std::int64_t count = get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                   CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
    const Convolution::Settings& settings = convolution_.settings;
    const bool strict_fp32 = convolution_.input.type == CUDNN_DATA_FLOAT && !settings.allow_tf32;
    return std::none_of(notes.begin(), notes.begin() + count, [&](auto note) {
      return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
             (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && settings.deterministic) ||
             (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && strict_fp32);
    });
  }

  const CudnnLibrary& cudnn_;
  const Convolution& convolution_;
  std::vector<Descriptor> owned_;
  Descriptor graph_;
};

}  // namespace

std::int64_t workspace_on_gpu(const CudnnLibrary& cudnn, const Convolution& convolution,
                              std::int64_t bytes) {
  if (!cudnn.is_deviceless()) return bytes;
  return std::min(bytes, matrix_product_workspace(convolution).value_or(bytes));
}

std::vector<std::int64_t> workspace_ladder(const CudnnLibrary& cudnn,
                                           const Convolution& convolution, cudnnHandle_t handle) {
  Question question(cudnn, convolution, handle);
  std::vector<std::int64_t> ladder;
  question.add_workspaces(convolution.heuristic_mode, ladder);
  question.add_workspaces(CUDNN_HEUR_MODE_FALLBACK, ladder);
  return ladder;
}

}  // namespace vramcast
