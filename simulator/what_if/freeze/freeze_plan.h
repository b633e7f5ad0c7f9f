#pragma once

// What freezing does to a trace, in terms of the old one.
//
// Freezing only takes work away, so the new trace is the old one with some calls and events left
// out, and some frees earlier. GradientFlow first follows `requires_grad` forwards, to find the
// operators that no longer make a node. Each stage below then adds to the plan, in order, and the
// last writes it. No operator's derivative is known by name: within a node that stays, work goes
// when all that read its results has gone.
//
// It assumes that PyTorch's own nodes compute only what is wanted, and that others compute
// everything. Where it cannot tell what work is for, it keeps it, so an error is on the side of
// more memory.

#include <map>
#include <unordered_map>

#include "simulator/what_if/freeze/gradient_flow.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

// Operands that a call no longer has.
struct Omission {
  std::vector<bool> items;    // of every list of this length
  std::vector<bool> results;  // by position; its output_mask no longer asks for them
};

// A cast of a frozen weight. Autocast no longer keeps it for the next operator.
struct WeightCast {
  CallId call;
  StorageId storage;
  bool is_repeated;  // the statement took it from the cache, and now makes its own
};

struct FreezePlan {
  FreezePlan(const Program& source, const FrozenParameters& parameters)
      : program(source),
        frozen(parameters),
        structure(source.structure()),
        flow(source, parameters),
        dropped_calls(source.calls().size()),
        dropped_events(source.trace().events_size()),
        is_orphan(source.allocations().size()),
        last_read(source.allocations().size()),
        follows_holders(source.allocations().size()) {}

  [[nodiscard]] bool is_dropped(CallId call) const { return dropped_calls[index_of(call)]; }
  void drop(CallId call) { dropped_calls[index_of(call)] = true; }
  void drop_allocation(StorageId storage) {
    if (storage != StorageId::kNone) dropped_events[program.allocation(storage).event] = true;
  }
  void drop_nested_calls() {
    for (size_t id = 1; id < dropped_calls.size(); ++id) {
      if (is_dropped(program.calls()[id].place.call)) dropped_calls[id] = true;
    }
  }

  const Program& program;
  const FrozenParameters& frozen;
  const CallStructure& structure;
  const GradientFlow flow;

  std::vector<bool> dropped_calls;
  std::vector<bool> dropped_events;  // within calls that stay
  std::unordered_map<CallId, Omission> omissions;

  // By storage.
  std::vector<bool> is_orphan;        // a frozen parameter's gradient or state, or made from those
  std::vector<int> last_read;         // the event, among calls that stay
  std::vector<bool> follows_holders;  // it has lost one, and dies with the last of the others

  std::multimap<int, StorageId> early_frees;  // by the event that they go before
  std::multimap<CallId, WeightCast> casts;    // by the statement that uses them
};

// Takes frozen parameters out of optimizers, and out of all else that goes through gradients.
void prune_optimizer(FreezePlan& plan);

// Takes out the nodes that are no longer made, and the work for gradients that nothing wants.
void prune_backward(FreezePlan& plan);

// Frees a gradient after the last node that still takes it.
void shorten_gradient_lifetimes(FreezePlan& plan);

// Takes out what autograd no longer saves.
void prune_saved_tensors(FreezePlan& plan);

void find_weight_casts(FreezePlan& plan);

void write_frozen_trace(const FreezePlan& plan, TraceRewriter& out);

}  // namespace vramcast
