#include "proto/trace_summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/input_error.h"
#include "base/text.h"
#include "proto/trace_tables.h"

namespace vramcast {
namespace {

// Empty unless it is the innermost line outside PyTorch, and the user's own code led to it.
std::string library_line(const pb::Trace& trace, std::uint32_t stack) {
  std::uint32_t id = stack;
  while (entry(trace.frames(), id).origin() == pb::Frame::PYTORCH)
    id = entry(trace.frames(), id).caller();
  const pb::Frame& frame = entry(trace.frames(), id);
  const std::string line = fmt::format("{}:{}", entry(trace.strings(), frame.file()), frame.line());
  return frame.origin() == pb::Frame::LIBRARY && line != source_line(trace, stack) ? line : "";
}

std::vector<GuessSite> gather_guesses(const pb::Trace& trace) {
  std::map<std::array<std::string, 3>, size_t> places;
  std::vector<GuessSite> sites;
  for (const pb::Event& event : trace.events()) {
    if (!event.has_guess()) continue;
    const pb::Guess& guess = event.guess();
    const GuessSite site = {source_line(trace, guess.stack()), library_line(trace, guess.stack()),
                            entry(trace.operators(), guess.operator_()).name()};
    const auto [place, is_new] =
        places.emplace(std::array{site.source, site.within, site.op}, sites.size());
    if (is_new) sites.push_back(site);
    ++sites[place->second].count;
    sites[place->second].decides_shape |= guess.decides_shape();
  }
  return sites;
}

// Timing stops in a long run, so a step counts only if its last kernel was timed too.
std::optional<double> last_step_kernel_ms(const pb::Trace& trace) {
  std::optional<double> last;
  double milliseconds = 0;
  bool timed = false;
  for (const pb::Event& event : trace.events()) {
    if (event.has_kernel()) timed = event.kernel().has_nanoseconds();
    milliseconds += static_cast<double>(event.kernel().nanoseconds()) / 1e6;
    if (event.has_step_end() && timed) last = milliseconds;
    if (event.has_step_end()) milliseconds = 0;
  }
  return last;
}

void add_notice(const pb::Notice& notice, TraceSummary& summary) {
  if (notice.kind() == pb::Notice::UNMODELLED) return summary.unmodelled.push_back(notice.name());
  if (notice.kind() == pb::Notice::APPROXIMATED) {
    return summary.approximated.push_back(notice.name());
  }
  summary.import_flaws.push_back(notice.name());
  summary.unseen_start |= notice.kind() == pb::Notice::UNSEEN_START;
}

// A step that has no gradients to apply runs no operator.
bool has_only_empty_steps(const pb::Trace& trace) {
  bool has_steps = false;
  pb::Phase phase = pb::SETUP;
  for (const pb::Event& event : trace.events()) {
    if (event.has_phase()) phase = event.phase();
    has_steps |= event.has_step_end();
    if (phase == pb::BACKWARD || (phase == pb::OPTIMIZER && event.has_operator_begin()))
      return false;
  }
  return has_steps;
}

}  // namespace

bool is_about_optimizer(const pb::Event& event) {
  const pb::Notice::Kind kind = event.notice().kind();
  return kind == pb::Notice::OPTIMIZER_BUILT || kind == pb::Notice::OPTIMIZER_USED;
}

std::vector<std::string> idle_optimizers(const pb::Trace& trace) {
  std::vector<std::string> built;
  std::set<std::string> used;
  for (const pb::Event& event : trace.events()) {
    const pb::Notice& notice = event.notice();
    if (notice.kind() == pb::Notice::OPTIMIZER_BUILT) built.push_back(notice.name());
    if (notice.kind() == pb::Notice::OPTIMIZER_USED) used.insert(notice.name());
  }
  const bool is_traced = trace.provenance().source() == pb::Provenance::TRACED;
  if (built.empty() && is_traced && has_only_empty_steps(trace)) return {"an optimizer"};
  std::erase_if(built, [&](const std::string& name) { return used.contains(name); });
  return built;
}

std::string idle_optimizers_text(const TraceSummary& summary) {
  const std::vector<std::string>& idle = summary.idle_optimizers;
  return fmt::format(
      "{}{} built and never stepped with gradients, so what training needs is not in the trace. "
      "Look for a resumed run that is finished, a caught exception or a skipped step",
      idle.at(0), idle.size() == 1 ? " was" : fmt::format(" and {} more were", idle.size() - 1));
}

TraceSummary summarize(const pb::Trace& trace) {
  TraceSummary summary;
  std::map<pb::Event::KindCase, std::int64_t> counts;
  bool has_times = false;
  for (const pb::Event& event : trace.events()) {
    ++counts[event.kind_case()];
    has_times |= event.kernel().has_nanoseconds();
    summary.has_backward |= event.phase() == pb::BACKWARD;
    summary.has_validation |= event.phase() == pb::VALIDATION;
    summary.starting_allocations += event.allocate().age() == pb::Allocate::NEW ? 0 : 1;
    summary.steps += event.repeats().steps();
    summary.repeated_passes += event.repeats().passes();
    summary.has_update |= event.notice().kind() == pb::Notice::OPTIMIZER_USED;
    if (event.has_notice() && !is_about_optimizer(event)) add_notice(event.notice(), summary);
  }
  const pb::Libraries& libraries = trace.libraries();
  summary.stand_ins.assign(libraries.stand_ins().begin(), libraries.stand_ins().end());
  for (const auto& one : libraries.switches()) summary.switches.push_back(one.name());
  summary.steps_passed_over = trace.coverage().steps_passed_over();
  summary.reached_end = trace.outcome().ending() == pb::Outcome::PROGRAM_ENDED;
  summary.is_auto = trace.provenance().recipe().time_limit() > 0;
  summary.unseen.assign(trace.coverage().unseen().begin(), trace.coverage().unseen().end());
  if (summary.is_auto && !ran_to_its_end(trace.outcome())) {
    summary.unseen.push_back("all that follows where the program " +
                             how_it_broke_off(trace.outcome()));
  }
  summary.idle_optimizers = idle_optimizers(trace);
  summary.steps += counts[pb::Event::kStepEnd];
  if (has_times) summary.step_kernel_ms = last_step_kernel_ms(trace);
  summary.allocations = counts[pb::Event::kAllocate];
  summary.failed_allocations = counts[pb::Event::kFailedAllocation];
  summary.operators = counts[pb::Event::kOperatorBegin];
  summary.kernels = counts[pb::Event::kKernel];
  summary.saved_tensors = counts[pb::Event::kSaved];
  if (counts[pb::Event::kGuess] > 0) summary.guesses = gather_guesses(trace);
  return summary;
}

bool ran_to_its_end(const pb::Outcome& outcome) {
  return outcome.ending() == pb::Outcome::STEP_LIMIT ||
         outcome.ending() == pb::Outcome::PROGRAM_ENDED;
}

std::string coverage_text(const pb::Provenance& provenance, const TraceSummary& summary) {
  if (provenance.source() != pb::Provenance::TRACED) return "what was recorded";
  if (summary.reached_end && summary.unseen.empty()) return "the whole run";
  if (summary.is_auto && summary.unseen.empty()) return "a run that has no end";
  const std::int64_t steps = summary.steps + summary.steps_passed_over;
  if (!provenance.recipe().workload().empty() && steps > 1) return "any number of steps";
  if (steps == 0 || summary.reached_end) return "a part of the run only";
  return steps == 1 ? "the first step only" : fmt::format("the first {} steps only", steps);
}

std::string ending_name(const pb::Outcome& outcome) {
  return hyphenated(pb::Outcome::Ending_Name(outcome.ending()));
}

std::string source_name(const pb::Provenance& provenance) {
  if (provenance.source() == pb::Provenance::TRACED) return "trace";
  return provenance.source() == pb::Provenance::SNAPSHOT ? "snapshot" : "profile";
}

const std::string& gpu_label(const pb::Device& device) {
  return device.gpu().empty() ? device.name() : device.gpu();
}

std::string cudnn_version_name(std::int64_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::map<std::string, std::string> settings_of(const pb::Provenance& provenance) {
  return {provenance.settings().begin(), provenance.settings().end()};
}

std::string how_it_broke_off(const pb::Outcome& outcome) {
  switch (outcome.ending()) {
    case pb::Outcome::FAILED:
      return fmt::format("failed ({})", outcome.error());
    case pb::Outcome::OUT_OF_MEMORY:
      return "ran out of memory";
    case pb::Outcome::SIZE_LIMIT:
      return "was stopped at the limit of a trace's size";
    case pb::Outcome::HOST_MEMORY:
      return fmt::format("was stopped before it used up the host's memory ({})", outcome.error());
    case pb::Outcome::STUCK:
      return fmt::format("was stopped in a loop on a guessed value ({})", outcome.error());
    default:
      return "was interrupted";
  }
}

std::string describe_guess(const GuessSite& guess) {
  return fmt::format("{}{} ({}, {}{})", guess.source.empty() ? "inside PyTorch" : guess.source,
                     guess.within.empty() ? "" : ", within " + guess.within, guess.op,
                     counted(guess.count, "time"), guess.decides_shape ? ", decides a shape" : "");
}

void require_full_trace(const pb::Provenance& provenance, std::string_view question) {
  if (provenance.source() == pb::Provenance::TRACED) return;
  throw InputError(
      "{} needs a full trace, and this is a {}, which can be replayed only at other capacities and "
      "allocator settings; record the program with `trace run --bs N -- python train.py`",
      question, source_name(provenance));
}

}  // namespace vramcast
