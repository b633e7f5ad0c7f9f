// cuDNN's recurrent layers and CTC loss. Their sizes cannot be asked for without a GPU, so they
// are worked out here from what the algorithms keep.

#include <algorithm>
#include <array>
#include <numeric>

#include "tracer/device/cudnn_handle.h"
#include "tracer/device/device.h"
#include "tracer/preload/real_function.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

// The types behind the descriptors.
// NOLINTBEGIN(readability-identifier-naming)
struct cudnnDropoutStruct {
  bool drops = false;
};

struct cudnnRNNDataStruct {
  size_t steps = 0, batch = 0;
};

struct cudnnRNNStruct {
  cudnnRNNMode_t cell = CUDNN_LSTM;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  bool biased = false;
  bool drops = false;
  size_t inputs = 0, hidden = 0, outputs = 0, layers = 0, directions = 1;

  [[nodiscard]] size_t element_bytes() const {
    return type == CUDNN_DATA_DOUBLE ? 8 : (type == CUDNN_DATA_FLOAT ? 4 : 2);
  }
  [[nodiscard]] size_t gates() const {
    return cell == CUDNN_LSTM ? 4 : (cell == CUDNN_GRU ? 3 : 1);
  }

  // A layer's matrices are its gates' for the input, theirs for the state, then the projection.
  // Each direction counts as a layer.
  [[nodiscard]] std::array<size_t, 2> matrix(size_t layer, size_t index) const {
    if (index < gates()) return {hidden, layer < directions ? inputs : directions * outputs};
    if (index < 2 * gates()) return {hidden, outputs};
    return {index == 2 * gates() && outputs != hidden ? outputs : 0, hidden};
  }

  // In elements. All matrices come before all biases.
  [[nodiscard]] size_t matrix_offset(size_t layer, size_t index) const {
    const size_t each = 2 * gates() + 1;
    size_t offset = 0;
    for (size_t before = 0; before < layer * each + index; ++before) {
      const auto [rows, columns] = matrix(before / each, before % each);
      offset += rows * columns;
    }
    return offset;
  }

  [[nodiscard]] size_t bias_offset(size_t layer, size_t index) const {
    return matrix_offset(layers * directions, 0) +
           (biased ? (layer * 2 * gates() + index) * hidden : 0);
  }

  [[nodiscard]] size_t weight_bytes() const {
    return bias_offset(layers * directions, 0) * element_bytes();
  }
};
// NOLINTEND(readability-identifier-naming)

namespace {

template <typename Descriptor>
cudnnStatus_t create(Descriptor** descriptor) {
  if (descriptor == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  *descriptor = new Descriptor;
  return CUDNN_STATUS_SUCCESS;
}

template <typename Descriptor>
cudnnStatus_t destroy(Descriptor* descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

void describe(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, size_t rows, size_t columns) {
  if (tensor == nullptr || rows == 0) return;
  const std::array sizes = {1, static_cast<int>(rows), static_cast<int>(columns)};
  const std::array strides = {sizes[1] * sizes[2], sizes[2], 1};
  VRAMCAST_REAL("libcudnn", cudnnSetTensorNdDescriptor)
  (tensor, type, 3, sizes.data(), strides.data());
}

// A forward and a backward table over each sample's labels with blanks between, and the scores.
cudnnStatus_t ctc_workspace(const char* name, cudnnTensorDescriptor_t scores, const int* lengths,
                            size_t* bytes) {
  constexpr size_t kLongestLabels = 256;
  constexpr size_t kFixedBytes = size_t{1} << 20U;
  std::array<int, 3> sizes{};
  std::array<int, 3> strides{};
  cudnnDataType_t type{};
  int rank = 0;
  const cudnnStatus_t status = VRAMCAST_REAL("libcudnn", cudnnGetTensorNdDescriptor)(
      scores, sizes.size(), &type, &rank, sizes.data(), strides.data());
  if (status != CUDNN_STATUS_SUCCESS) return status;
  notice(vramcast::NoticeKind::kApproximated, name);
  const auto [steps, batch, classes] = sizes;
  const size_t longest =
      lengths == nullptr ? kLongestLabels : *std::max_element(lengths, lengths + batch);
  *bytes = sizeof(float) * steps * batch * (2 * (2 * longest + 1) + 2 * classes) + kFixedBytes;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* dropout) {
  return create(dropout);
}
cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* network) { return create(network); }
cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t* data) { return create(data); }
cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropout) {
  return destroy(dropout);
}
cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t network) { return destroy(network); }
cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t data) { return destroy(data); }

// A generator's state for each thread that can be resident.
cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t, size_t* bytes) {
  constexpr std::int64_t kStateBytes = 48;
  *bytes = static_cast<size_t>(card()->multiprocessors * card()->threads_per_multiprocessor *
                               kStateBytes);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t,
                                        float chance, void*, size_t, unsigned long long) {
  dropout->drops = chance > 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                            float chance, void* states, size_t bytes,
                                            unsigned long long seed) {
  return cudnnSetDropoutDescriptor(dropout, handle, chance, states, bytes, seed);
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t network, cudnnRNNAlgo_t,
                                       cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t,
                                       cudnnDataType_t type, cudnnDataType_t, cudnnMathType_t,
                                       int32_t inputs, int32_t hidden, int32_t projected,
                                       int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t) {
  if (inputs <= 0 || hidden <= 0 || projected < 0 || layers <= 0) return CUDNN_STATUS_BAD_PARAM;
  *network = {.cell = cell,
              .type = type,
              .biased = bias != CUDNN_RNN_NO_BIAS,
              .drops = dropout != nullptr && dropout->drops,
              .inputs = static_cast<size_t>(inputs),
              .hidden = static_cast<size_t>(hidden),
              .outputs = static_cast<size_t>(projected > 0 ? projected : hidden),
              .layers = static_cast<size_t>(layers),
              .directions = direction == CUDNN_BIDIRECTIONAL ? 2U : 1U};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t,
                                        cudnnRNNDataLayout_t, int steps, int batch, int, const int*,
                                        void*) {
  if (steps <= 0 || batch <= 0) return CUDNN_STATUS_BAD_PARAM;
  *data = {static_cast<size_t>(steps), static_cast<size_t>(batch)};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t network,
                                         size_t* bytes) {
  *bytes = network->weight_bytes();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t network, int32_t layer,
                                      size_t, const void* weights, int32_t index,
                                      cudnnTensorDescriptor_t matrix, void** matrix_address,
                                      cudnnTensorDescriptor_t bias, void** bias_address) {
  const auto address = [&](bool exists, size_t offset) {
    return exists
               ? static_cast<char*>(const_cast<void*>(weights)) + offset * network->element_bytes()
               : nullptr;
  };
  const auto [rows, columns] = network->matrix(layer, index);
  const bool has_bias = network->biased && static_cast<size_t>(index) < 2 * network->gates();
  describe(matrix, network->type, rows, columns);
  describe(bias, network->type, has_bias ? rows : 0, 1);
  if (matrix_address != nullptr)
    *matrix_address = address(rows > 0, network->matrix_offset(layer, index));
  if (bias_address != nullptr)
    *bias_address = address(has_bias, network->bias_offset(layer, index));
  return CUDNN_STATUS_SUCCESS;
}

// The reserve keeps each layer's gates and state at every step, and the outputs between layers.
// The workspace has room for every layer's gates, three copies of the input for each direction,
// and the weights transposed. docs/virtual-device.md says how both compare with cuDNN's own.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t network,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t data,
                                        size_t* workspace, size_t* reserve) {
  constexpr size_t kBytesOfEachLayer = size_t{8} << 20U;  // and of each direction
  constexpr size_t kPadding = size_t{64} << 10U;
  notice(vramcast::NoticeKind::kApproximated, "cudnnGetRNNTempSpaceSizes");
  const cudnnRNNStruct& n = *network;
  const size_t token_bytes = data->steps * data->batch * n.element_bytes();
  const size_t state_bytes = token_bytes * n.hidden * n.directions;
  const size_t kept = (n.cell == CUDNN_GRU ? 6 : n.gates() + 1) + (n.outputs != n.hidden ? 2 : 0);
  if (reserve != nullptr) {
    const size_t states = n.layers * kept + (n.layers - 1) * (n.drops ? 3 : 1);
    *reserve = mode == CUDNN_FWD_MODE_TRAINING ? states * state_bytes + kPadding : 0;
  }
  if (workspace != nullptr) {
    *workspace = (n.layers * (n.gates() + 1) + 2) * state_bytes +
                 3 * n.directions * token_bytes * n.inputs + n.weight_bytes() +
                 (n.layers * n.directions + 1) * kBytesOfEachLayer;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetCTCLossWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t scores,
                                           cudnnTensorDescriptor_t, const int*, const int* lengths,
                                           const int*, cudnnCTCLossAlgo_t, cudnnCTCLossDescriptor_t,
                                           size_t* bytes) {
  return ctc_workspace("cudnnGetCTCLossWorkspaceSize", scores, lengths, bytes);
}

cudnnStatus_t cudnnGetCTCLossWorkspaceSize_v8(cudnnHandle_t, cudnnCTCLossAlgo_t,
                                              cudnnCTCLossDescriptor_t,
                                              cudnnTensorDescriptor_t scores,
                                              cudnnTensorDescriptor_t, size_t* bytes) {
  return ctc_workspace("cudnnGetCTCLossWorkspaceSize_v8", scores, nullptr, bytes);
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
