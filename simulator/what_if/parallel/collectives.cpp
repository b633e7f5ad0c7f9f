#include "simulator/what_if/parallel/collectives.h"

#include <algorithm>
#include <array>
#include <map>

#include "simulator/catalogue/communicator_codec.h"

namespace vramcast {
namespace {

pb::Tensor flat_shape(Bytes bytes, const Weight& like, std::int32_t device) {
  pb::Tensor shape;
  shape.set_type(like.use.tensor->type());
  shape.set_element_bytes(like.use.tensor->element_bytes());
  shape.add_sizes(bytes.count() / shape.element_bytes());
  shape.add_strides(1);
  shape.set_device(device);
  return shape;
}

}  // namespace

std::vector<Bundle> bundles_of(const Weights& weights, std::span<const Bytes> limits,
                               Closing closing) {
  struct Filling {
    Bundle bundle;
    size_t closed = 0;
  };
  std::vector<Bundle> bundles;
  std::map<std::uint32_t, Filling> by_type;
  const auto close = [&](Filling& filling) {
    if (filling.bundle.members.empty()) return;
    bundles.push_back(std::exchange(filling.bundle, {}));
    ++filling.closed;
  };
  for (const Weight* weight : weights) {
    Filling& filling = by_type[weight->use.tensor->type()];
    const Bytes limit = limits[std::min(filling.closed, limits.size() - 1)];
    if (closing == Closing::kBeforePassing && filling.bundle.bytes + weight->bytes() > limit) {
      close(filling);
    }
    filling.bundle.members.push_back(weight);
    filling.bundle.bytes += weight->bytes();
    if (closing == Closing::kOnReaching && filling.bundle.bytes >= limit) close(filling);
  }
  for (auto& [type, filling] : by_type) close(filling);
  return bundles;
}

NewStorage flat_buffer(TraceRewriter& out, std::string_view name, Bytes bytes, const Weight& like,
                       Destination destination) {
  out.begin_operator(name, {});
  const NewTensor flat = {flat_shape(bytes, like, destination.device),
                          out.allocate(bytes, out.bound(like.use.storage))};
  pb::Allocate& request = out.request_of(flat.storage);
  request.set_device(destination.device);
  if (destination.stream) request.set_stream(*destination.stream);
  out.end_operator(std::array{flat});
  return flat.storage;
}

void communicate(TraceRewriter& out, std::string_view name, Bytes bytes, const Weight& like) {
  out.begin_operator(name, {});
  out.end_operator(std::array{NewTensor{flat_shape(bytes, like, 0)}});
}

void start_nccl(TraceRewriter& out, std::int32_t devices, std::int64_t ranks, bool all_reduces) {
  for (std::int32_t device = 0; device < devices; ++device) {
    *out.add().mutable_communicator() = to_message({.device = device,
                                                    .ranks = static_cast<int>(ranks),
                                                    .is_first = true,
                                                    .has_ring = true,
                                                    .has_tree = all_reduces});
  }
}

}  // namespace vramcast
