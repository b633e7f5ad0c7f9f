#pragma once

// The one model of a trace: what the program did, as opposed to the flat events that say so.
//
// Making it takes a single pass over the events. That gives the nesting of operators and modules,
// each allocation's life, and the events of each kind. The deeper parts take a pass of their own,
// so each is worked out when it is first asked for, and then shared by all who ask, on any thread:
//
//   structure()  what each call is to autograd
//   models()     the models, their weights, and which of them train
//   storages()   each storage's shape, role and holders
//   saves()      which save each release ends
//   backward()   the nodes of each backward pass, and the gradients that they complete
//   edges()      which tensor each gradient is of
//
// passes.h, updates.h and step_window.h find the parts of the training loop from those.
//
// It assumes a trace that has passed the validator, and that outlives it. A time is the index of an
// event, and one that never comes is the number of events. Traces of every release and rewritten
// ones are read alike: what an older one does not record is inferred here, and nowhere else.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "program/operators.h"
#include "proto/trace_tables.h"

namespace vramcast {

class Backward;
class CallStructure;
class GradientEdges;
class Models;
class Saves;
class Storages;

enum class CallId : std::uint32_t { kNone = 0 };
constexpr size_t index_of(CallId call) { return static_cast<size_t>(call); }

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

// Where a tensor starts, which tells apart the parameters that share a storage.
using Address = std::pair<StorageId, std::int64_t>;
inline Address address_of(const TensorUse& use) { return {use.storage, use.tensor->offset()}; }

struct Call {
  const pb::Operator* op;
  const OperatorFacts* facts;
  const pb::OperatorBegin* begin;
  const pb::Operands* results;
  Place place;  // its `call` is the one that this is nested in
  int end_event = 0;
  CallId forward = CallId::kNone;  // of a backward node
  bool launches = false;           // itself, not through the calls within it

  [[nodiscard]] bool is(Trait trait) const { return facts->is(trait); }
  [[nodiscard]] bool writes(const TensorUse& argument) const {
    return argument.position < op->parameters_size() && op->parameters(argument.position).written();
  }
};

struct ModuleCall {
  std::uint32_t module = 0;
  int begin = 0;
  int end = 0;  // its module_end, or else the last event
  const pb::Operands* arguments = nullptr;
  const pb::Operands* results = nullptr;
  pb::Phase phase = pb::SETUP;  // BACKWARD for a recomputation
  bool is_training = false;
  bool is_outermost = false;  // on its thread

  [[nodiscard]] bool contains(int event) const { return begin <= event && event <= end; }
};

// What a tensor is to the program.
struct Declaration {
  int event = 0;
  pb::Role::Kind kind = pb::Role::PARAMETER;
  const pb::Role* role = nullptr;
  TensorUse tensor;
  TensorUse parameter;  // that of a gradient or a state; otherwise the tensor again

  [[nodiscard]] bool is_weight() const {
    return kind == pb::Role::PARAMETER || kind == pb::Role::BUFFER;
  }
  [[nodiscard]] bool is_for_parameter() const {
    return kind == pb::Role::GRADIENT || kind == pb::Role::OPTIMIZER_STATE;
  }
};

struct Allocation {
  Bytes bytes;
  int event = 0;
  int free_event = 0;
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

class Program {
 public:
  explicit Program(const pb::Trace& trace);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] const pb::Trace& trace() const { return trace_; }
  [[nodiscard]] const Place& place(int event) const { return places_[static_cast<size_t>(event)]; }

  // Both start with an empty entry, for kNone.
  [[nodiscard]] const std::vector<Call>& calls() const { return calls_; }
  [[nodiscard]] const std::vector<Allocation>& allocations() const { return allocations_; }
  [[nodiscard]] const Call& call(CallId id) const { return calls_[index_of(id)]; }
  [[nodiscard]] const Allocation& allocation(StorageId id) const {
    return allocations_[index_of(id)];
  }

  // Each is in the order of the trace.
  [[nodiscard]] const std::vector<ModuleCall>& module_calls() const { return module_calls_; }
  [[nodiscard]] const std::vector<Declaration>& declarations() const { return declarations_; }
  [[nodiscard]] const std::vector<int>& events_of(pb::Event::KindCase kind) const;
  [[nodiscard]] const std::vector<int>& step_ends() const { return events_of(pb::Event::kStepEnd); }

  // Those from `begin`, up to and without `end`.
  [[nodiscard]] std::span<const int> events_of(pb::Event::KindCase kind, int begin, int end) const;
  [[nodiscard]] std::span<const ModuleCall> module_calls(int begin, int end) const;
  // The first event that enters the phase.
  [[nodiscard]] int start_of(pb::Phase phase) const;
  [[nodiscard]] bool has(pb::Event::KindCase kind) const { return !events_of(kind).empty(); }

  // As those of proto/failed_requests.h.
  [[nodiscard]] std::vector<int> raised_failures() const;
  [[nodiscard]] int end_of_probing() const;

  // Than the first.
  [[nodiscard]] bool uses_other_devices() const;

  [[nodiscard]] const OperatorFacts& facts_of(std::uint32_t op) const { return operators_[op]; }
  [[nodiscard]] bool has_operator(Trait trait) const;

  [[nodiscard]] const pb::Values& arguments(const Call& call) const {
    return entry(trace_.values(), call.begin->arguments().values());
  }
  [[nodiscard]] std::vector<TensorUse> tensors(const pb::Operands& operands) const;
  // With no shape and no storage where there is none, as in the compiler's calls on fake tensors.
  [[nodiscard]] TensorUse first_tensor(const pb::Operands& operands) const;
  void append_tensors(const pb::Operands& operands, std::vector<TensorUse>& uses) const;
  // The storages that an operator is given to write to.
  [[nodiscard]] std::vector<StorageId> written_by(const pb::OperatorBegin& call) const;

  // The call for which a storage was made, looking past `empty` and its like.
  [[nodiscard]] CallId producer(StorageId storage) const;

  // As the program counts it, with the steps that were passed over before it.
  [[nodiscard]] std::int64_t number_of_step(std::uint32_t step) const;
  // In the backward pass, the module and source line are those of the forward operator.
  [[nodiscard]] Site describe(const Place& place) const;
  [[nodiscard]] Site describe(int event) const;
  [[nodiscard]] Origin origin(int event) const;

  [[nodiscard]] const CallStructure& structure() const;
  [[nodiscard]] const Models& models() const;
  [[nodiscard]] const Storages& storages() const;
  [[nodiscard]] const Saves& saves() const;
  [[nodiscard]] const Backward& backward() const;
  [[nodiscard]] const GradientEdges& edges() const;

 private:
  class Reader;
  struct Parts;
  static std::shared_ptr<Parts> no_parts();

  [[nodiscard]] std::uint32_t stack_of_first_user(int event) const;
  [[nodiscard]] const Call* forward_of(const Call& scope) const;

  const pb::Trace& trace_;
  std::vector<OperatorFacts> operators_{1};
  std::vector<std::vector<TensorSlot>> slots_{1};  // by values id
  std::vector<Place> places_;
  std::vector<std::vector<int>> by_kind_;
  std::vector<Call> calls_;
  std::vector<ModuleCall> module_calls_;
  std::vector<Declaration> declarations_;
  std::vector<Allocation> allocations_{1};
  std::shared_ptr<Parts> parts_ = no_parts();
};

// The one that `event` lies in, of calls that are in order and do not overlap.
std::optional<size_t> call_around(std::span<const ModuleCall> calls, int event);

}  // namespace vramcast
