#include "simulator/timing/product_work.h"

#include <cmath>

namespace vramcast {
namespace {

// cudnnDataType_t
constexpr std::int32_t kCudnnDouble = 1;
constexpr std::int32_t kCudnnHalf = 2;
constexpr std::int32_t kCudnnBFloat16 = 9;

// Tensor cores are fed 16 bytes at a time.
constexpr double kVectorBytes = 16;

Math with_tf32(Math math, bool allowed) {
  return math == Math::kFp32 && allowed ? Math::kTf32 : math;
}

bool rows_are_aligned(const SizedTensor& matrix) {
  const bool is_transposed = matrix.strides.size() >= 2 && matrix.strides.back() != 1;
  return std::fmod(matrix.size(is_transposed ? -2 : -1) * matrix.element_bytes, kVectorBytes) == 0;
}

std::optional<Work> matmul_work(const SizedCall& call, bool multiplies_in_tf32) {
  const size_t first = call.is(Trait::kAddsToProduct) ? 1 : 0;
  if (call.arguments.size() < first + 2) return std::nullopt;
  const SizedTensor& left = call.arguments[first];
  const SizedTensor& right = call.arguments[first + 1];
  const double n = right.sizes.size() > 1 ? right.size(-1) : 1;
  // The groups of a grouped product share out its rows, or its depth.
  const double count = left.size(-3);
  const double results =
      count * left.size(-2) * n *
      (call.results.empty() ? left.element_bytes : call.results[0].element_bytes);
  return ProductWork{.math = with_tf32(left.math, multiplies_in_tf32),
                     .count = count,
                     .m = left.size(-2),
                     .n = n,
                     .k = left.size(-1),
                     .bytes = left.bytes() + right.bytes() + results,
                     .is_aligned = rows_are_aligned(left) && rows_are_aligned(right) &&
                                   std::fmod(n * left.element_bytes, kVectorBytes) == 0};
}

// The weight is packed or quantized, and is unpacked on the way to the same product.
std::optional<Work> packed_work(const SizedCall& call) {
  if (call.arguments.size() < 2 || call.results.empty()) return std::nullopt;
  const SizedTensor& input = call.arguments[0];
  return ProductWork{.math = input.math,
                     .m = input.elements() / std::max(input.size(-1), 1.0),
                     .n = call.results[0].size(-1),
                     .k = input.size(-1),
                     .bytes = bytes_of(call.arguments) + bytes_of(call.results)};
}

// The scores never leave the chip, so a block of queries is one tile, as deep as all the keys.
std::optional<Work> attention_work(const SizedCall& call) {
  constexpr double kProductsForward = 2;
  constexpr double kProductsBackward = 5;  // the scores again, and four gradients
  const bool is_backward = call.is(Trait::kOfBackward);
  const size_t first = is_backward ? 1 : 0;
  if (call.arguments.size() < first + 2) return std::nullopt;
  const SizedTensor& query = call.arguments[first];
  // The kernels' own operators have the positions before the heads, but for cuDNN's.
  const std::ptrdiff_t positions = call.is(Trait::kHeadsBeforePositions) ? -2 : -3;
  const double queries = query.size(positions);
  // The memory-efficient kernel has its own name for the causal mask.
  const bool is_causal = argument(call.op, call.values, "is_causal").boolean() ||
                         argument(call.op, call.values, "custom_mask_type").integer() != 0;
  double keys = call.arguments[first + 1].size(positions);
  // Where sequences are laid end to end, each attends only to itself.
  const auto longest = static_cast<double>(argument(call.op, call.values, "max_k").integer());
  if (query.sizes.size() == 3 && longest > 0) keys = std::min(keys, longest);
  keys *= is_causal ? 0.5 : 1;
  return ProductWork{.kind = ProductWork::kAttention,
                     .math = query.math,
                     .count = query.elements() / std::max(queries * query.size(-1), 1.0),
                     .m = queries,
                     .n = query.size(-1),
                     .k = keys * (is_backward ? kProductsBackward : kProductsForward),
                     .bytes = bytes_of(call.arguments) + query.bytes() * (is_backward ? 3 : 1)};
}

// Each position multiplies a batch of states by all the weights. Backward has a call for the
// states' gradients and one for the weights', each of which is as much work.
std::optional<Work> recurrent_work(const SizedCall& call) {
  if (call.arguments.empty()) return std::nullopt;
  const SizedTensor& input = call.arguments[0];
  double weights = 0;
  for (const SizedTensor& one : call.arguments) weights += one.position == 1 ? one.elements() : 0;
  const auto& packed = argument(call.op, call.values, "batch_sizes").list().items();
  const bool is_batch_first = argument(call.op, call.values, "batch_first").boolean();
  const double steps =
      std::max(packed.empty() ? input.size(is_batch_first ? 1 : 0) : packed.size(), 1.0);
  return ProductWork{.math = with_tf32(input.math, true),
                     .m = input.elements() / std::max(input.size(-1) * steps, 1.0),
                     .n = std::sqrt(weights),
                     .k = std::sqrt(weights),
                     .bytes = weights * input.element_bytes,
                     .turns = steps};
}

// PyTorch's own kernels, which it prefers to cuDNN's for most depthwise convolutions.
std::optional<Work> depthwise_work(const SizedCall& call, std::string_view kernel) {
  const bool is_backward = call.is(Trait::kOfBackward);
  if (call.arguments.size() < (is_backward ? 3 : 2)) return std::nullopt;
  if (!is_backward && call.results.empty()) return std::nullopt;
  const SizedTensor& output = is_backward ? call.arguments[0] : call.results[0];
  const SizedTensor& input = call.arguments[is_backward ? 1 : 0];
  const SizedTensor& filter = call.arguments[is_backward ? 2 : 1];
  const double window = filter.elements() / std::max(filter.size(0), 1.0);
  StreamingWork work = {.kind = StreamingWork::kDepthwise,
                        .bytes = input.bytes() + output.bytes(),
                        .elements = output.elements() * window};
  if (!is_backward) return work;
  if (kernel.find("weight") == std::string_view::npos) {
    work.kind = StreamingWork::kDepthwiseBackward;
    work.elements = input.elements() * window;
    return work;
  }
  work.kind = StreamingWork::kDepthwiseFilter;
  work.run = output.size(-1) * output.size(-2);
  work.blocks = filter.elements();
  return work;
}

double product_from(const pb::ConvolutionProblem::Operand& operand, int first) {
  double product = 1;
  for (int i = first; i < operand.sizes_size(); ++i)
    product *= static_cast<double>(operand.sizes(i));
  return product;
}

double patch_area_of(const pb::ConvolutionProblem::Operand& image) {
  constexpr double kPatch = 8;
  double area = 1;
  for (int i = 2; i < image.sizes_size(); ++i) {
    const double side = std::max(static_cast<double>(image.sizes(i)), 1.0);
    area *= std::ceil(side / kPatch) * kPatch / side;
  }
  return area;
}

std::pair<Math, double> math_and_bytes(const pb::ConvolutionProblem& problem) {
  switch (problem.input().type()) {
    case kCudnnDouble:
      return {Math::kFp64, 8};
    case kCudnnHalf:
      return {Math::kFp16, 2};
    case kCudnnBFloat16:
      return {Math::kBf16, 2};
    default:
      return {with_tf32(Math::kFp32, problem.allow_tf32()), 4};
  }
}

}  // namespace

std::optional<Work> product_work(const SizedCall& call, std::string_view kernel,
                                 bool multiplies_in_tf32) {
  if (call.is(Trait::kMultipliesPacked)) return packed_work(call);
  if (call.is(Trait::kMultipliesMatrices)) return matmul_work(call, multiplies_in_tf32);
  if (call.is(Trait::kOfAttention)) return attention_work(call);
  if (call.is(Trait::kOfRecurrent)) return recurrent_work(call);
  if (kernel.find("conv_depthwise") != std::string_view::npos) return depthwise_work(call, kernel);
  return std::nullopt;
}

Work convolution_work(const pb::ConvolutionProblem& problem, double batch_ratio) {
  const auto& input = problem.input();
  const auto& filter = problem.filter();
  if (std::min({input.sizes_size(), input.strides_size(), filter.sizes_size()}) < 3) return {};
  const auto [math, element] = math_and_bytes(problem);
  const double samples = static_cast<double>(input.sizes(0)) * batch_ratio;
  const double window = product_from(filter, 2);
  const double pixels = product_from(problem.output(), 2);
  const double inputs = std::max(static_cast<double>(filter.sizes(1)), 1.0);  // of each group
  const double groups = std::max(static_cast<double>(input.sizes(1)) / inputs, 1.0);
  const double outputs = static_cast<double>(filter.sizes(0)) / groups;
  const double bytes =
      element * (samples * (product_from(input, 1) + product_from(problem.output(), 1)) +
                 product_from(filter, 0));
  if (inputs == 1 && groups > 1) {
    return StreamingWork{.kind = StreamingWork::kCudnnDepthwise,
                         .bytes = bytes,
                         .elements = samples * pixels * product_from(filter, 0),
                         .run = pixels};
  }

  const bool is_strided = std::ranges::any_of(problem.stride(), [](auto one) { return one > 1; });
  const bool is_plain_product = window == 1 && !is_strided && groups == 1;
  ProductWork work = {
      .kind = groups > 1 ? ProductWork::kGrouped : ProductWork::kConvolution,
      .math = math,
      .count = groups,
      .m = samples * pixels,
      .n = outputs,
      .k = inputs * window,
      .bytes = bytes,
      .is_aligned = groups > 1 || std::fmod(inputs * element, kVectorBytes) == 0,
      .may_split = false,
      .patch_area = window > 1 && !is_strided && groups == 1 ? patch_area_of(problem.output()) : 0,
      .is_channels_first = input.strides(1) != 1 && !is_plain_product};
  if (problem.direction() == pb::ConvolutionProblem::BACKWARD_DATA) {
    work.n = inputs;
    work.k = outputs * window;
    work.skips_outputs = is_strided;
  } else if (problem.direction() == pb::ConvolutionProblem::BACKWARD_FILTER) {
    if (groups == 1) work.kind = ProductWork::kFilterGradient;
    std::swap(work.m, work.k);
    work.may_split = true;
  }
  return work;
}

}  // namespace vramcast
