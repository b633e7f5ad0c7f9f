#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "proto/trace_tables.h"

namespace vramcast {

enum class CallId : std::uint32_t { kNone = 0 };

// Where in the program an event happened.
struct Place {
  std::uint32_t step = 1;
  pb::Phase phase = pb::SETUP;
  std::uint32_t module = 0;
  CallId call = CallId::kNone;
};

// A tensor as one call saw it.
struct TensorUse {
  const pb::Tensor* tensor;
  StorageId storage;
  int position;
};

struct Call {
  const pb::Operator* op;
  const pb::OperatorBegin* begin;
  const pb::Operands* results;
  Place place;  // its `call` is the one that this is nested in
  int end_event = 0;
  CallId forward = CallId::kNone;  // of a backward node
  bool launches = false;           // itself, not through the calls within it
};

struct Allocation {
  Bytes bytes;
  int event = 0;
  int free_event = 0;  // the number of events, if it is never freed
};

// A Place in words. What is not known is empty.
struct Site {
  std::int64_t step = 0;
  std::string phase, module, op, source;
};

// The operator that the program called, if any, and the stack that it called it from.
struct Origin {
  const pb::Operator* op = nullptr;
  std::uint32_t stack = 0;
};

// The nesting that a trace's flat events imply.
class CallTree {
 public:
  explicit CallTree(const pb::Trace& trace);

  [[nodiscard]] const pb::Trace& trace() const { return trace_; }
  [[nodiscard]] const Place& place(int event) const { return places_[static_cast<size_t>(event)]; }

  // Both start with an empty entry, for kNone.
  [[nodiscard]] const std::vector<Call>& calls() const { return calls_; }
  [[nodiscard]] const std::vector<Allocation>& allocations() const { return allocations_; }

  [[nodiscard]] const std::vector<int>& step_ends() const { return step_ends_; }  // events

  [[nodiscard]] const Call& call(CallId id) const { return calls_[static_cast<size_t>(id)]; }
  [[nodiscard]] const Allocation& allocation(StorageId id) const {
    return allocations_[index_of(id)];
  }
  [[nodiscard]] const pb::Values& arguments(const Call& call) const {
    return entry(trace_.values(), call.begin->arguments().values());
  }

  [[nodiscard]] std::vector<TensorUse> tensors(const pb::Operands& operands) const;
  void append_tensors(const pb::Operands& operands, std::vector<TensorUse>& uses) const;

  // The call for which a storage was made, looking past `empty` and its like.
  [[nodiscard]] CallId producer(StorageId storage) const;

  // In the backward pass, the module and source line are those of the forward operator.
  [[nodiscard]] Site describe(const Place& place) const;
  [[nodiscard]] Site describe(int event) const;
  [[nodiscard]] Origin origin(int event) const;

 private:
  [[nodiscard]] const Call* forward_of(const Call& scope) const;

  const pb::Trace& trace_;
  std::vector<Place> places_;
  std::vector<int> step_ends_;
  std::vector<Call> calls_;
  std::vector<Allocation> allocations_{1};
  std::vector<std::vector<TensorSlot>> slots_{1};  // by values id
};

}  // namespace vramcast
