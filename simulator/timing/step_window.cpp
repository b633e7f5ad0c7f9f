#include "simulator/timing/step_window.h"

#include <algorithm>
#include <set>

#include "proto/trace_summary.h"

namespace vramcast {
namespace {

struct StepContents {
  std::int64_t backward_passes = 0, updates = 0, repeated_passes = 0, repeated_steps = 0;
  bool has_work = false, is_timed = false;
};

StepContents contents_of(const pb::Trace& trace, int begin, int end) {
  StepContents contents;
  for (int i = begin; i < end; ++i) {
    const pb::Event& event = trace.events(i);
    contents.backward_passes += event.has_phase() && event.phase() == pb::BACKWARD ? 1 : 0;
    contents.updates += event.has_phase() && event.phase() == pb::OPTIMIZER ? 1 : 0;
    contents.repeated_passes += event.repeats().passes();
    contents.repeated_steps += event.repeats().steps();
    contents.has_work |= event.has_kernel() || event.has_capture();
    if (event.has_kernel()) contents.is_timed = event.kernel().has_nanoseconds();
  }
  return contents;
}

// The events before `end` at which the module that was called first is called again.
std::vector<int> model_calls(const CallTree& tree, int end) {
  std::vector<int> calls;
  std::uint32_t model = 0;
  for (int i = 0; i < end; ++i) {
    const pb::Event& event = tree.trace().events(i);
    const Place& place = tree.place(i);
    if (!event.has_module_begin() || place.module != 0 || place.phase == pb::BACKWARD) continue;
    if (model == 0) model = event.module_begin().module();
    if (event.module_begin().module() == model) calls.push_back(i);
  }
  return calls;
}

// A step that is captured in a graph is taken each time that the graph is replayed, and not before.
std::vector<int> ends_of_steps(const pb::Trace& trace) {
  std::vector<int> ends;
  std::optional<std::uint64_t> captured;
  std::set<std::uint64_t> stepping;
  for (int i = 0; i < trace.events_size(); ++i) {
    const pb::Event& event = trace.events(i);
    if (event.has_step_end() && captured) stepping.insert(*captured);
    if (event.has_step_end() && !captured) ends.push_back(i + 1);
    if (!event.has_capture()) continue;
    const pb::Capture& capture = event.capture();
    if (capture.action() == pb::Capture::BEGIN) captured = capture.graph();
    if (capture.action() == pb::Capture::END) captured.reset();
    if (capture.action() == pb::Capture::REPLAY && stepping.contains(capture.graph()))
      ends.push_back(i + 1);
  }
  return ends;
}

StepWindow window_of(int begin, int end, const StepContents& contents) {
  const std::int64_t kept = std::max<std::int64_t>(contents.backward_passes, 1);
  const std::int64_t all = kept + (contents.repeated_steps == 0 ? contents.repeated_passes : 0);
  return {.begin = begin,
          .end = end,
          .has_optimizer = true,
          .repeats = static_cast<double>(all) / static_cast<double>(kept),
          .batches = std::max<std::int64_t>(all / std::max<std::int64_t>(contents.updates, 1), 1)};
}

std::optional<StepWindow> last_pass(const CallTree& tree) {
  const pb::Trace& trace = tree.trace();
  if (!ran_to_its_end(trace.outcome())) return std::nullopt;
  const std::vector<int> calls = model_calls(tree, trace.events_size());
  const auto trains = [&](int call) { return tree.place(call).phase != pb::VALIDATION; };
  const auto training = std::find_if(calls.rbegin(), calls.rend(), trains);
  const int begin = training == calls.rend() ? 0 : *training;
  return StepWindow{.begin = begin, .end = trace.events_size()};
}

}  // namespace

std::optional<StepWindow> step_window(const CallTree& tree) {
  const std::vector<int> ends = ends_of_steps(tree.trace());
  if (ends.empty()) return last_pass(tree);
  // The last that is whole. A GPU's kernels are timed only for so long, so those that were come
  // first.
  std::optional<StepWindow> best;
  std::tuple<bool, bool> best_rank;
  for (size_t step = ends.size() - 1; step > 0; --step) {
    const StepContents contents = contents_of(tree.trace(), ends[step - 1], ends[step]);
    const std::tuple rank(contents.repeated_steps == 0, contents.is_timed);
    if (!contents.has_work || (best && rank <= best_rank)) continue;
    best = window_of(ends[step - 1], ends[step], contents);
    best_rank = rank;
  }
  if (best) return best;
  const std::vector<int> calls = model_calls(tree, ends[0]);
  const int begin = calls.empty() ? 0 : calls.front();
  StepWindow first = window_of(begin, ends[0], contents_of(tree.trace(), begin, ends[0]));
  first.is_first = true;
  return first;
}

}  // namespace vramcast
