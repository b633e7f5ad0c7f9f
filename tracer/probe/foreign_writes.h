#pragma once

// Writes to the virtual device that no operator accounts for: kernels of Triton and of extensions,
// replayed graphs, and collectives.

#include <optional>
#include <string>

#include "tracer/preload/observer.h"
#include "tracer/probe/known_values.h"

namespace vramcast::probe {

// The allocator's blocks, since a kernel may write anywhere in one that it is pointed into.
void block_allocated(Span block);
void block_freed(Span block);

// As Framework::launched, for a kernel that may have written through any of its arguments.
void doubt_arguments(const void* const* pointers, size_t count, std::uint64_t graph);

// What a captured kernel writes is forgotten again at each replay.
void written_by_graph(std::uint64_t graph, Span span);
void forget_writes_of(std::uint64_t graph);

void carry_out(const Transfer* transfer);

// From now on, guessed counts from peers add up to this multiple of an even share.
void load_experts(double load);

// For what a rank that is running sends to another. The tensor must be plain and contiguous.
std::optional<std::string> values_in(const at::Tensor& tensor);
void give_values(const at::Tensor& tensor, const std::string& bytes, bool are_known);

}  // namespace vramcast::probe
