#pragma once

// What each call is to autograd.
//
// A *statement* is a dispatched operator that no other one called. A *task* is the engine's scope
// around a backward node: the node, then the sums and casts that fit its results to the inputs of
// the forward operator, then the additions to gradients that arrived earlier.

#include <vector>

#include "program/program.h"

namespace vramcast {

struct Nesting {
  int begin_event = 0;
  // The call itself, or else the nearest of each kind that it is in.
  CallId statement = CallId::kNone;
  CallId node = CallId::kNone;
  CallId task = CallId::kNone;
  // Of a node, and of its task. Unlike Call::forward, it may be a recomputation.
  CallId forward = CallId::kNone;
  CallId own_node = CallId::kNone;  // of a task
};

class CallStructure {
 public:
  explicit CallStructure(const Program& program);

  [[nodiscard]] const Nesting& of(CallId call) const { return nestings_[index_of(call)]; }
  [[nodiscard]] bool is_statement(CallId call) const { return of(call).statement == call; }

  // The call that an event begins, or else the one that it is in.
  [[nodiscard]] CallId call_at(int event) const { return calls_[event]; }
  [[nodiscard]] const Nesting& at(int event) const { return of(call_at(event)); }

  // The operator that an event belongs to: what the program or autograd called, with all within it.
  [[nodiscard]] CallId operator_at(int event) const {
    return at(event).statement == CallId::kNone ? call_at(event) : at(event).statement;
  }

  // The storages that were allocated during a call, as a range of ordinals.
  [[nodiscard]] std::pair<size_t, size_t> made_in(CallId call) const {
    return {next_storage_[of(call).begin_event], next_storage_[program_.call(call).end_event]};
  }

  // It only makes views, so it reads no data.
  [[nodiscard]] bool only_views(CallId call) const { return !works_[index_of(call)]; }

 private:
  const Program& program_;
  std::vector<Nesting> nestings_{1};
  std::vector<bool> works_;                  // by call
  std::vector<CallId> calls_;                // by event
  std::vector<std::uint32_t> next_storage_;  // by event, and one more
};

}  // namespace vramcast
