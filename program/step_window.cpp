#include "program/step_window.h"

#include <algorithm>
#include <map>

#include "program/models.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

// The events that tell steps and passes apart. What is captured in a graph happens each time that
// the graph is replayed, and not before.
struct Landmarks {
  std::vector<int> step_ends, updates, backward_passes;
  std::map<std::uint32_t, std::vector<int>> model_calls;  // by model, but validation's
  std::map<std::uint64_t, std::vector<int>> replays;      // by graph
};

void add_replay(const Landmarks& graph, int event, Landmarks& all) {
  if (!graph.step_ends.empty()) all.step_ends.push_back(event + 1);
  if (!graph.updates.empty()) all.updates.push_back(event + 1);
  if (!graph.backward_passes.empty()) all.backward_passes.push_back(event);
  for (const auto& [model, calls] : graph.model_calls) all.model_calls[model].push_back(event);
}

Landmarks landmarks_of(const Program& program) {
  Landmarks all;
  std::map<std::uint64_t, Landmarks> graphs;
  Landmarks* open = &all;
  std::vector<int> events;
  for (const auto kind : {pb::Event::kStepEnd, pb::Event::kPhase, pb::Event::kCapture}) {
    std::ranges::copy(program.events_of(kind), std::back_inserter(events));
  }
  for (const ModuleCall& call : program.models().calls()) {
    const bool is_plain = program.place(call.begin).call == CallId::kNone;
    if (is_plain && call.phase != pb::VALIDATION) events.push_back(call.begin);
  }
  std::ranges::sort(events);
  for (const int i : events) {
    const pb::Event& event = program.trace().events(i);
    if (event.has_step_end()) open->step_ends.push_back(i + 1);
    if (event.phase() == pb::OPTIMIZER) open->updates.push_back(i);
    if (event.phase() == pb::BACKWARD) open->backward_passes.push_back(i);
    if (event.has_module_begin()) open->model_calls[event.module_begin().module()].push_back(i);
    if (!event.has_capture()) continue;
    const std::uint64_t graph = event.capture().graph();
    if (event.capture().action() == pb::Capture::REPLAY) {
      add_replay(graphs[graph], i, all);
      all.replays[graph].push_back(i);
    } else {
      open = event.capture().action() == pb::Capture::BEGIN ? &(graphs[graph] = {}) : &all;
    }
  }
  return all;
}

std::int64_t count_within(const std::vector<int>& events, int begin, int end) {
  return std::ranges::lower_bound(events, end) - std::ranges::lower_bound(events, begin);
}

// Each batch goes through every model, and backward, before the first update. A GAN or a penalty on
// gradients has more of some of those for one batch, but not of all.
std::int64_t batches_within(const Landmarks& marks, int begin, int end) {
  const auto update = std::ranges::upper_bound(marks.updates, begin);
  if (update != marks.updates.end()) end = std::min(end, *update);
  std::int64_t batches = count_within(marks.backward_passes, begin, end);
  for (const auto& [model, calls] : marks.model_calls) {
    const std::int64_t count = count_within(calls, begin, end);
    if (count > 0) batches = std::min(batches, count);
  }
  return std::max<std::int64_t>(batches, 1);
}

struct Candidate {
  StepWindow window;
  bool has_work = false, is_whole = true, captures = false, is_timed = false;
  Bytes allocated;

  // A GPU's kernels are timed only for so long, so steps that were come first.
  [[nodiscard]] auto rank() const { return std::tuple(has_work, is_whole, !captures, is_timed); }
};

Candidate candidate_of(const pb::Trace& trace, int begin, int end) {
  Candidate step = {{.begin = begin, .end = end, .has_optimizer = true}};
  for (int i = begin; i < end; ++i) {
    const pb::Event& event = trace.events(i);
    const bool replays = event.capture().action() == pb::Capture::REPLAY;
    step.captures |= event.has_capture() && !replays;
    step.is_whole &= event.repeats().steps() == 0;
    step.window.left_out += event.repeats().steps() == 0 ? event.repeats().passes() : 0;
    step.allocated = std::min(step.allocated + Bytes(event.allocate().bytes()), kLargestSize);
    if (replays || (event.has_kernel() &&
                    !entry(trace.strings(), event.kernel().name()).starts_with("Memcpy"))) {
      step.has_work = true;
      step.is_timed = replays || event.kernel().has_nanoseconds();
    }
  }
  return step;
}

// Where steps differ, as by a short last batch, it is the one of middling size.
std::optional<StepWindow> usual_step(const pb::Trace& trace, const std::vector<int>& ends) {
  std::vector<Candidate> steps;
  for (size_t i = 1; i < ends.size(); ++i)
    steps.push_back(candidate_of(trace, ends[i - 1], ends[i]));
  if (steps.empty()) return std::nullopt;
  const Candidate best = std::ranges::max(steps, {}, &Candidate::rank);
  if (!best.has_work) return std::nullopt;
  std::erase_if(steps, [&](const Candidate& one) { return one.rank() != best.rank(); });
  std::ranges::stable_sort(steps, {}, &Candidate::allocated);
  const Bytes middling = steps[steps.size() / 2].allocated;
  return std::prev(std::ranges::upper_bound(steps, middling, {}, &Candidate::allocated))->window;
}

// --steps auto may pass over batches within a step, so the step that is timed may have had fewer.
std::int64_t usual_batches(const pb::Trace& trace, const Landmarks& marks) {
  std::map<std::int64_t, int> steps;  // by their batches
  int begin = 0;
  for (const int end : marks.step_ends) {
    const Candidate step = candidate_of(trace, begin, end);
    if (step.is_whole) ++steps[batches_within(marks, begin, end) + step.window.left_out];
    begin = end;
  }
  const auto most = std::ranges::max_element(
      steps, {}, [](const auto& one) { return std::pair(one.second, one.first); });
  return most == steps.end() ? 0 : most->first;
}

// Of the first model that is called as often as the main one, so that a step begins with its
// teacher. Empty if none is called.
std::vector<int> calls_of_each_turn(const Program& program, const Landmarks& marks) {
  const std::vector<ModuleCall>& of_main = program.models().main_calls();
  const auto main = marks.model_calls.find(of_main.empty() ? 0 : of_main.front().module);
  const size_t least = main == marks.model_calls.end() ? 1 : main->second.size();
  std::vector<int> first;
  for (const auto& [model, calls] : marks.model_calls) {
    if (calls.size() >= least && (first.empty() || calls.front() < first.front())) first = calls;
  }
  return first;
}

// With no optimizer, it is the last whole turn of whatever the program repeats.
StepWindow last_pass(const Program& program, const Landmarks& marks) {
  std::vector<int> turns = calls_of_each_turn(program, marks);
  if (turns.empty()) turns = marks.backward_passes;
  if (turns.empty() && !marks.replays.empty()) turns = marks.replays.begin()->second;
  if (turns.size() >= 2) return {.begin = turns[turns.size() - 2], .end = turns.back()};
  return {.begin = marks.model_calls.empty() ? 0 : turns.front(),
          .end = program.trace().events_size()};
}

}  // namespace

std::optional<StepWindow> step_window(const Program& program) {
  const pb::Trace& trace = program.trace();
  const Landmarks marks = landmarks_of(program);
  if (marks.step_ends.empty()) {
    return ran_to_its_end(trace.outcome()) ? std::optional(last_pass(program, marks))
                                           : std::nullopt;
  }
  std::optional<StepWindow> window = usual_step(trace, marks.step_ends);
  if (!window) {
    const std::vector<int> calls = calls_of_each_turn(program, marks);
    const int end = marks.step_ends.front();
    window = candidate_of(trace, calls.empty() || calls[0] >= end ? 0 : calls[0], end).window;
    window->is_first = true;
  }
  window->batches = batches_within(marks, window->begin, window->end);
  if (window->batches > 1 && trace.provenance().recipe().time_limit() != 0) {
    window->left_out = std::max(window->left_out, usual_batches(trace, marks) - window->batches);
  }
  return window;
}

}  // namespace vramcast
