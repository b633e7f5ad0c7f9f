#include "analyzer/planning/call_hazards.h"

#include <algorithm>

#include "analyzer/planning/training_pass.h"
#include "job/plan_rules.h"
#include "simulator/what_if/checkpoint/plan_calls.h"

namespace vramcast {

CallHazards::CallHazards(const Analysis& analysis, const StepWindow& step)
    : analysis_(analysis), program_(analysis.program), flow_(analysis.flow), step_(step) {
  for (const int i : program_.events_of(pb::Event::kOperatorBegin, step.begin, step.end)) {
    if (program_.call(flow_.calls().call_at(i)).is(Trait::kTask)) tasks_.push_back(i);
  }
}

Hazard CallHazards::of(const PassCall& call) const {
  if (is_written_after(call)) return Hazard::kWrittenAfter;
  for (const int saved : program_.events_of(pb::Event::kSaved, call.begin, call.end)) {
    if (is_hidden_from_plans(program_, saved)) return Hazard::kHiddenSaves;
  }
  if (const Hazard found = of_tensors_left(call); found != Hazard::kNone) return found;
  for (int i = call.begin; i < call.end; ++i) {
    if (const Hazard found = of_event(call, i); found != Hazard::kNone) return found;
  }
  return Hazard::kNone;
}

// By autocast or FSDP, from the weights, whenever it is needed.
bool CallHazards::is_provided(StorageId id) const {
  const Category category = analysis_.categories.of(id);
  return category == Category::kWeightCasts || category == Category::kCommunication;
}

// Whether `to` comes after `from`, and before the backward pass that follows `from`.
bool CallHazards::precedes_backward(int from, int to) const {
  const auto next = std::ranges::upper_bound(tasks_, from);
  return step_.begin <= from && from < to && next != tasks_.end() && to < *next;
}

// In any pass of the step, since a plan is for all of them.
bool CallHazards::changes_while_needed(StorageId id, std::uint32_t reader) const {
  const std::vector<CallId> writers = flow_.writers(id);
  return !writers.empty() && std::ranges::any_of(flow_.readers(id), [&](CallId read) {
    const Place& place = program_.call(read).place;
    return place.module == reader && place.phase == pb::FORWARD &&
           std::ranges::any_of(writers, [&](CallId write) {
             return precedes_backward(begin_of(read), begin_of(write));
           });
  });
}

bool CallHazards::is_written_after(const PassCall& call) const {
  return std::ranges::any_of(
      program_.storages().born_between(call.begin, call.end), [&](StorageId id) {
        const auto is_within = [&](CallId op) { return begin_of(op) < call.end; };
        const auto is_after = [&](CallId op) { return precedes_backward(call.end, begin_of(op)); };
        return flow_[id].is_unpacked && std::ranges::any_of(flow_.writers(id), is_after) &&
               std::ranges::any_of(flow_.savers(id), is_within);
      });
}

Hazard CallHazards::of_tensors_left(const PassCall& call) const {
  Hazard found = Hazard::kNone;
  for (const StorageId id : program_.storages().born_between(call.begin, call.end)) {
    if (flow_[id].shape == nullptr || flow_[id].let_go <= call.end || is_provided(id) ||
        call.function != 0 || std::ranges::binary_search(call.results, id)) {
      continue;
    }
    if (analysis_.categories.of(id) == Category::kKeyValueCache) return Hazard::kKeepsCache;
    found = Hazard::kKeepsTensors;
  }
  return found;
}

// rematerialization/recorder.py keeps what a custom autograd function makes for an extension to
// fill, and cannot tell that from its other zeros.
bool CallHazards::is_for_extension(const Call& op) const {
  if (op.place.call == CallId::kNone || !program_.call(op.place.call).begin->has_sequence())
    return false;
  const auto is_unwritten = [&](std::uint32_t id) {
    return id != 0 && flow_.writers(StorageId{id}).empty();
  };
  return op.is(Trait::kMakesConstant) ||
         (op.is(Trait::kOnlyAllocates) &&
          std::ranges::any_of(op.results->storages(), is_unwritten));
}

Hazard CallHazards::of_reading(const PassCall& call, const Call& op, const TensorUse& use) const {
  const StorageFacts& facts = flow_[use.storage];
  if (use.storage == StorageId::kNone || facts.born > call.begin || is_provided(use.storage) ||
      std::ranges::binary_search(call.arguments, use.storage)) {
    return Hazard::kNone;
  }
  if (!facts.is_weight() && facts.let_go != program_.trace().events_size())
    return Hazard::kReachesOut;
  const bool is_copied = facts.role != pb::Role::PARAMETER &&
                         program_.allocation(use.storage).bytes <= kLargestOutsideCopy;
  return !is_copied && (op.writes(use) || changes_while_needed(use.storage, op.place.module))
             ? Hazard::kChangingState
             : Hazard::kNone;
}

Hazard CallHazards::of_event(const PassCall& call, int event) const {
  const pb::Event& what = program_.trace().events(event);
  const CallId id = flow_.calls().call_at(event);
  const CallId statement = flow_.calls().of(id).statement;
  if (what.has_kernel() && statement == CallId::kNone) return Hazard::kUnseenKernels;
  if (!what.has_operator_begin() || statement != id) return Hazard::kNone;
  const Call& op = program_.call(id);
  if (is_for_extension(op)) return Hazard::kUnseenKernels;
  for (const TensorUse& use : program_.tensors(op.begin->arguments())) {
    if (const Hazard found = of_reading(call, op, use); found != Hazard::kNone) return found;
  }
  return Hazard::kNone;
}

}  // namespace vramcast
