#pragma once

// What a kernel has to do, in the terms that decide how long it takes on any card.

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

namespace vramcast {

enum class Math { kFp64, kFp32, kTf32, kFp16, kBf16, kFp8, kInt8 };

// Products of an m × k and a k × n matrix, computed tile by tile.
struct ProductWork {
  enum Kind { kMatmul, kConvolution, kFilterGradient, kGrouped, kAttention };
  static constexpr std::array<std::string_view, 5> kNames = {
      "matmul", "convolution", "filter_gradient", "grouped", "attention"};

  Kind kind = kMatmul;
  Math math = Math::kFp32;
  double count = 1, m = 1, n = 1, k = 1;
  double bytes = 0;        // read and written, if each were touched once
  double turns = 1;        // times that all this is done, each waiting for the last
  bool is_aligned = true;  // as the fastest kernels for tensor cores need
  bool may_split = true;   // along k, where the tiles are too few
  // Where Winograd's transform can save multiplications: the image's area in whole patches, as a
  // multiple of its own. Else 0.
  double patch_area = 0;
  bool skips_outputs = false;      // the gradient of a strided convolution
  bool is_channels_first = false;  // so that tensor cores need a copy of the operands
};

// A few operations on each element, as the elements stream through.
struct StreamingWork {
  enum Kind {
    kPointwise,
    kStrided,
    kTransposing,
    kReduction,
    kSoftmax,
    kLongSoftmax,
    kSoftmaxBackward,
    kLayerNorm,
    kLayerNormBackward,
    kBatchNorm,
    kBatchNormBackward,
    kBatchNormInference,
    kPooling,
    kPoolingBackward,
    kIndexed,
    kDepthwise,
    kDepthwiseBackward,
    kDepthwiseFilter,
    kCudnnDepthwise,
  };
  static constexpr std::array<std::string_view, 19> kNames = {"pointwise",
                                                              "strided",
                                                              "transposing",
                                                              "reduction",
                                                              "softmax",
                                                              "long_softmax",
                                                              "softmax_backward",
                                                              "layer_norm",
                                                              "layer_norm_backward",
                                                              "batch_norm",
                                                              "batch_norm_backward",
                                                              "batch_norm_inference",
                                                              "pooling",
                                                              "pooling_backward",
                                                              "indexed",
                                                              "depthwise",
                                                              "depthwise_backward",
                                                              "depthwise_filter",
                                                              "cudnn_depthwise"};

  Kind kind = kPointwise;
  double bytes = 0;
  double elements = 0;  // for a convolution, multiplications
  double run = 0;       // elements that a block goes through in one stretch; 0: any number
  double blocks = 0;    // how many can work at once; 0: any number
};

// A copy.
struct TransferWork {
  bool is_between_gpus = false;
  double bytes = 0;
};

// As pb::Kernel::Collective.
struct CollectiveWork {
  enum Kind { kAllReduce, kGather, kBroadcast, kExchange, kSend };

  Kind kind = kAllReduce;
  double bytes = 0;
  std::int64_t ranks = 1, stride = 1;
};

// The first stands for a kernel whose operands the trace does not show.
using Work = std::variant<std::monostate, ProductWork, StreamingWork, TransferWork, CollectiveWork>;

}  // namespace vramcast
