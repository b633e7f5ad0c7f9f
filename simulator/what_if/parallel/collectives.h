#pragma once

// The flat buffers in which tensors travel between GPUs.

#include <span>

#include "program/backward.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

// Tensors of one type that travel together.
struct Bundle {
  Weights members;
  Bytes bytes;

  // Flattening a single tensor makes no copy.
  [[nodiscard]] bool needs_copy() const { return members.size() > 1; }
};

// PyTorch's C++ closes a bundle once it has reached its limit, and its Python before it would pass.
enum class Closing { kOnReaching, kBeforePassing };

// In the order in which they close. Each type takes the limits in turn, and stays with the last.
std::vector<Bundle> bundles_of(const Weights& weights, std::span<const Bytes> limits,
                               Closing closing = Closing::kOnReaching);

struct Destination {
  std::int32_t device = 0;
  std::optional<std::uint32_t> stream;  // nothing: the weight's
};

// Allocates within an operator of that name. As with `like`, the batch has no bearing on its size.
NewStorage flat_buffer(TraceRewriter& out, std::string_view name, Bytes bytes, const Weight& like,
                       Destination destination = {});

// An operator that allocates nothing, and tells the step's timeline that this much is sent.
void communicate(TraceRewriter& out, std::string_view name, Bytes bytes, const Weight& like);

// One communicator on each of the first `devices`.
void start_nccl(TraceRewriter& out, std::int32_t devices, std::int64_t ranks, bool all_reduces);

}  // namespace vramcast
