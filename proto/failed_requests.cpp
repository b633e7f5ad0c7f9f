#include "proto/failed_requests.h"

#include <algorithm>
#include <map>

#include "proto/trace_summary.h"

namespace vramcast {
namespace {

using EventIterator = google::protobuf::RepeatedPtrField<pb::Event>::const_iterator;

bool begins_backward(const pb::Event& event) { return event.phase() == pb::BACKWARD; }
bool begins_update(const pb::Event& event) { return event.phase() == pb::OPTIMIZER; }

// Passes are left out of a trace only if nothing failed in them.
bool takes_step(const pb::Event& event) {
  return begins_update(event) || event.has_step_end() || event.repeats().steps() > 0;
}

pb::Phase phase_at(const pb::Trace& trace, EventIterator event) {
  const auto change = std::find_if(std::reverse_iterator(event), trace.events().rend(),
                                   std::mem_fn(&pb::Event::has_phase));
  return change == trace.events().rend() ? pb::SETUP : change->phase();
}

// The outermost module of the last call that began before the event; 0 if none did.
std::uint32_t last_model_called(const pb::Trace& trace, EventIterator end) {
  std::uint32_t model = 0;
  int depth = 0;
  for (auto event = trace.events().begin(); event != end; ++event) {
    if (event->has_module_begin() && depth++ == 0) model = event->module_begin().module();
    if (event->has_module_end()) --depth;
  }
  return model;
}

// Of the backward pass or the module's call that begins at this event.
bool runs_on_gpu(EventIterator begin, EventIterator end) {
  int depth = 0;
  for (auto event = std::next(begin); event != end; ++event) {
    if (event->has_kernel() || event->has_library_call() || event->has_allocate()) return true;
    if (event->has_module_begin()) ++depth;
    if (event->has_module_end()) --depth;
    if (begin->has_phase() ? event->has_phase() : depth < 0) break;
  }
  return false;
}

// What became of the passes after a failure.
struct LaterPasses {
  EventIterator whole;    // the first event that shows one getting through on the GPU
  bool left_gpu = false;  // there is none, and the last ran on the CPU
};

LaterPasses passes_after(const pb::Trace& trace, EventIterator failure) {
  const bool has_backward = std::ranges::any_of(trace.events(), begins_backward);
  const std::uint32_t model = last_model_called(trace, failure);
  const auto end = trace.events().end();
  bool left_gpu = false;
  for (auto event = failure; event != end; ++event) {
    if (event->has_repeats() && !left_gpu) return {event};
    const bool calls_model =
        event->has_module_begin() && (model == 0 || event->module_begin().module() == model);
    if (!calls_model && !begins_backward(*event)) continue;
    left_gpu = !runs_on_gpu(event, end);
    if (!left_gpu && (!has_backward || begins_backward(*event))) return {event};
  }
  return {end, left_gpu};
}

}  // namespace

std::vector<int> raised_failures(const pb::Trace& trace) {
  if (trace.provenance().source() != pb::Provenance::TRACED ||
      std::ranges::none_of(trace.events(), &pb::Event::has_failed_allocation)) {
    return {};
  }
  // For each open operator, its failures since it last gave the GPU work.
  using Scopes = std::vector<std::vector<int>>;
  std::map<std::uint32_t, Scopes> threads;
  Scopes* open = &threads[0];
  std::vector<int> raised;
  const auto close = [&](Scopes& scopes) {
    raised.insert(raised.end(), scopes.back().begin(), scopes.back().end());
    scopes.pop_back();
  };
  for (int i = 0; i < trace.events_size(); ++i) {
    const pb::Event& event = trace.events(i);
    if (event.has_thread()) open = &threads[event.thread()];
    if (event.has_operator_begin()) open->emplace_back();
    if (event.has_failed_allocation()) (open->empty() ? raised : open->back()).push_back(i);
    if (open->empty()) continue;
    if (event.has_kernel() || event.has_library_call()) open->back().clear();
    if (event.has_operator_end()) close(*open);
  }
  for (auto& [thread, scopes] : threads) {
    while (!scopes.empty()) close(scopes);
  }
  std::ranges::sort(raised);
  return raised;
}

bool never_recovered(const pb::Trace& trace) {
  const std::vector<int> failures = raised_failures(trace);
  if (failures.empty()) return false;
  const auto& events = trace.events();
  const auto failure = events.begin() + failures.back();
  const LaterPasses later = passes_after(trace, failure);
  // A step that is compiled leaves no mark in a trace, and is not waited for either.
  if (std::ranges::none_of(events, begins_update) && idle_optimizers(trace).empty()) {
    return later.whole == events.end();
  }
  // Until the gradients are whole, a step has only what the failed pass left behind to apply.
  const pb::Phase phase = phase_at(trace, failure);
  const bool has_gradients = phase == pb::AFTER_BACKWARD || phase == pb::OPTIMIZER;
  return later.left_gpu ||
         std::none_of(has_gradients ? failure : later.whole, events.end(), takes_step);
}

int end_of_probing(const pb::Trace& trace) {
  const std::vector<int> failures = raised_failures(trace);
  if (failures.empty() || trace.outcome().ending() == pb::Outcome::OUT_OF_MEMORY) return 0;
  const auto step = std::ranges::find_if(trace.events(), &pb::Event::has_step_end);
  const bool trains_later =
      step != trace.events().end() && step - trace.events().begin() > failures.back();
  return trains_later ? failures.back() + 1 : 0;
}

}  // namespace vramcast
