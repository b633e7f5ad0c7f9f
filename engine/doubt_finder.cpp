#include "engine/doubt_finder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"
#include "engine/doubts/library_doubts.h"
#include "engine/doubts/rank_doubts.h"
#include "engine/doubts/size_doubts.h"
#include "job/recipe.h"
#include "program/stated_batch.h"
#include "simulator/catalogue/card_kinds.h"
#include "simulator/laws/activations.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

Bytes largest_of(const std::map<std::uint32_t, Bytes>& by_step) {
  Bytes largest;
  for (const auto& [step, bytes] : by_step) largest = std::max(largest, bytes);
  return largest;
}

std::vector<StorageId> made_by_recurrent_layers(const Program& program,
                                                const TraceSummary& summary) {
  std::vector<StorageId> storages;
  if (std::ranges::count(summary.approximated, "cudnnGetRNNTempSpaceSizes") == 0) return storages;
  for (size_t id = 1; id < program.allocations().size(); ++id) {
    const auto storage = static_cast<StorageId>(id);
    if (program.call(program.producer(storage)).is(Trait::kRecurrent)) storages.push_back(storage);
  }
  return storages;
}

// A count of selected elements is guessed at its most, and indices are spread evenly. But an
// integer of which nothing is known is guessed as 0, or as one repeat, and the true one has no
// limit.
Doubt about_guesses(const Program& program, const TraceSummary& summary, Bytes used) {
  const std::string text =
      fmt::format("values read at {} were guessed", counted(std::ssize(summary.guesses), "line"));
  for (const int event : program.events_of(pb::Event::kGuess)) {
    const pb::Guess& guess = program.trace().events(event).guess();
    const OperatorFacts& reader = program.facts_of(guess.operator_());
    const bool is_least =
        reader.is(Trait::kGuessedAtLeast) || (reader.is(Trait::kReadsValues) && guess.value() == 0);
    if (!guess.decides_shape() || !is_least) continue;
    return {DoubtId::kGuesses,
            fmt::format("{}, and a length at {} was taken to be the least that it could be", text,
                        source_line(program.trace(), guess.stack())),
            ErrorBound::unknown()};
  }
  const auto shaping = std::ranges::find(summary.guesses, true, &GuessSite::decides_shape);
  if (shaping == summary.guesses.end()) {
    return {DoubtId::kGuesses, text, ErrorBound::moves_nothing()};
  }
  return {
      DoubtId::kGuesses, fmt::format("{}, and a shape at {}", text, shaping->source),
      ErrorBound(used.times(rules().guessed_shape_more), used.times(rules().guessed_shape_less))};
}

// A profiler or a monitor that is refused changes no allocation.
bool only_observes(const std::string& call) {
  return call.starts_with("cupti") || call.starts_with("nvml");
}

// By a plan or a library's switch, in a rewritten trace or in a run.
bool offloads(const pb::Trace& trace) {
  const pb::Recipe& recipe = trace.provenance().recipe();
  return std::ranges::count(trace.operators(), "vramcast::offload", &pb::Operator::name) > 0 ||
         traced_change(recipe, "offload").offloads ||
         std::ranges::count(traced_change(recipe, "plan").plan.runs, Treatment::kOffload,
                            &PlanRun::treatment) > 0;
}

// A trace does not show what the system or the program holds on the host, and that can be any
// amount. So only the user can bound it. What a real card lacked when it was traced is no such
// bound: the program had yet to load its data.
Doubt about_host_memory(const Scenario& scenario, const pb::Trace& trace) {
  const pb::Device& device = trace.provenance().device();
  Bytes unstated = scenario.has_display ? display_memory().usual : Bytes();
  if (scenario.is_as_traced && !device.is_virtual()) unstated += Bytes(device.unavailable_bytes());
  const auto doubt = [&](std::string_view text, ErrorBound bound, const char* remedy) {
    return Doubt{DoubtId::kDisplay,
                 fmt::format("the {} shares its memory with the host, {}", scenario.gpu->id, text),
                 bound, /*is_warning=*/true, remedy};
  };
  if (offloads(trace)) {
    return doubt("so what is offloaded still takes room", ErrorBound::unknown(),
                 "run it without offloading");
  }
  if (scenario.taken <= unstated) {
    return doubt("whose own use is not known", ErrorBound::unknown(),
                 "--taken states what the system and the program hold there");
  }
  return doubt(fmt::format("which is taken to use at most {}", to_string(scenario.taken)),
               ErrorBound::moves_nothing(), "`free` shows what it uses");
}

// What else is on the card.
std::vector<Doubt> about_setup(const Scenario& scenario, const pb::Trace& trace) {
  const Gpu& gpu = *scenario.gpu;
  const LoadedCode& loaded = scenario.loaded;
  const char* source = gpu.is_users ? "as the catalogue has it" : "as others measured";
  std::vector<Doubt> list = {
      {DoubtId::kContext,
       fmt::format("CUDA itself takes {} of the {}, {}", to_string(gpu.context),
                   gpu.id.empty() ? "card" : gpu.id,
                   gpu.context_measured ? source : "judging by other cards"),
       ErrorBound(gpu.error,
                  gpu.error + (loaded.may_be_bare ? gpu.context - gpu.bare_context : Bytes()))}};
  if (loaded.bytes > Bytes()) {
    list.push_back(
        {DoubtId::kLoadedCode,
         fmt::format("CUDA takes another {}, because {}", to_string(loaded.bytes), loaded.reason),
         ErrorBound::either_way(loaded.error)});
  }
  if (shares_host_memory(gpu.card)) {
    list.push_back(about_host_memory(scenario, trace));
  } else if (scenario.has_display) {
    const auto [usual, largest] = display_memory();
    list.push_back({DoubtId::kDisplay,
                    fmt::format("a desktop is allowed {}, and can take {}", to_string(usual),
                                to_string(largest)),
                    ErrorBound(largest - usual, usual)});
  }
  if (scenario.spill > Bytes()) {
    list.push_back({DoubtId::kSpill,
                    fmt::format("once the card is full the driver lends up to {} of host memory, "
                                "before PyTorch would flush its cache",
                                to_string(scenario.spill)),
                    ErrorBound::moves_nothing()});
  }
  return list;
}

}  // namespace

DoubtFinder::DoubtFinder(Simulator& simulator)
    : simulator_(simulator),
      program_(simulator.program()),
      lowered_(simulator.lowered()),
      trace_(program_.trace()),
      summary_(simulator.summary()),
      inputs_(simulator.inputs()),
      changes_(simulator.changes()),
      replayed_reserved_(simulator.replayed_reserved()),
      imports_(trace_, lowered_, summary_),
      coverage_(simulator),
      cards_(simulator),
      batch_mismatch_(batch_mismatch(program_, inputs_)),
      recurrent_storages_(made_by_recurrent_layers(program_, summary_)) {}

std::vector<Doubt> DoubtFinder::find(const Trial& trial, const ReplayResult& result) const {
  const Scenario& scenario = trial.scenario();
  const SizedRequests& sized = trial.sized();
  const DevicePeaks& peaks = result.fullest;
  // An error only decides a verdict for a job that needs about what the card has.
  const Bytes used = scenario.knows_capacity()
                         ? std::min(peaks.taken, std::max(scenario.available(), Bytes()))
                         : peaks.taken;
  List list = about_setup(scenario, trace_);
  if (trace_.provenance().device().is_virtual()) {
    list.push_back({DoubtId::kVirtualDevice, "traced on the virtual device, not on hardware",
                    ErrorBound::either_way(used.times(rules().capacity_error))});
  }
  add_size_doubts(simulator_, sized, used, list);
  about_workspaces(sized, list);
  cards_.add(scenario, sized, list);
  about_training(sized, list);
  about_failures(list);
  add_library_doubts(trace_.libraries(), list);
  coverage_.add(trial, peaks, list);
  if (batch_mismatch_) {
    list.push_back({DoubtId::kBatchUnseen, *batch_mismatch_, ErrorBound::moves_nothing(),
                    /*is_warning=*/true});
  }
  about_allocator(trial.allocator(), used, list);
  if (trace_.provenance().source() != pb::Provenance::TRACED) {
    imports_.add(scenario, result, trial.inherits(), list);
  } else {
    add_rank_doubts(simulator_, trial, peaks, list);
    about_device(sized, used, list);
  }
  for (const ChangeNote& note : changes_.notes) {
    Doubt& doubt = list.emplace_back(note.doubt);
    doubt.bound = doubt.bound + ErrorBound::either_way(used.times(note.error));
  }
  return list;
}

void DoubtFinder::about_workspaces(const SizedRequests& sized, List& list) const {
  if (sized.estimated_workspace) {
    const char* reason = sized.cudnn_version == 0 ? "no usable cuDNN was found to ask"
                                                  : "cuDNN has no plan for some of them";
    if (sized.cudnn_lacks_card) reason = "this cuDNN no longer supports the card";
    list.push_back({DoubtId::kWorkspacesEstimated,
                    fmt::format("convolution workspaces are estimated: {}", reason),
                    ErrorBound::up_to(*sized.estimated_workspace)});
  }
  const std::int64_t traced = trace_.provenance().software().cudnn();
  if (sized.cudnn_version != 0 && sized.cudnn_version != traced) {
    list.push_back(
        {DoubtId::kCudnnVersion,
         fmt::format("workspaces come from cuDNN {}, while the trace was made with {}",
                     cudnn_version_name(sized.cudnn_version), cudnn_version_name(traced)),
         ErrorBound::moves_nothing()});
  }
  if (!recurrent_storages_.empty()) {
    std::map<std::uint32_t, Bytes> by_step;
    for (const StorageId storage : recurrent_storages_) {
      by_step[program_.place(program_.allocation(storage).event).step] +=
          sized.sizes.storages[index_of(storage)];
    }
    const Bytes buffers = largest_of(by_step);
    list.push_back(
        {DoubtId::kRecurrent,
         "what cuDNN keeps for recurrent layers is worked out, not asked of it",
         ErrorBound(buffers.times(rules().recurrent_more), buffers.times(rules().recurrent_less))});
  }
  if (lowered_.benchmarks) {
    list.push_back(
        {DoubtId::kCudnnBenchmark,
         "cudnn.benchmark times its plans, which takes a GPU; the range allows for any to win. One "
         "that does not fit is passed over, so this moves peaks, not verdicts",
         ErrorBound::moves_nothing()});
  }
}

void DoubtFinder::about_training(const SizedRequests& sized, List& list) const {
  const pb::Outcome& outcome = trace_.outcome();
  const bool is_idle = !summary_.idle_optimizers.empty();
  // Of a run that ran out of memory, that is the cause.
  if (is_idle && outcome.ending() != pb::Outcome::OUT_OF_MEMORY) {
    list.push_back({DoubtId::kNoStep, idle_optimizers_text(summary_), ErrorBound::unknown(),
                    /*is_warning=*/true});
  }
  if (!ran_to_its_end(outcome)) {
    const bool saw_enough =
        !summary_.is_auto && summary_.steps >= 2 && outcome.ending() != pb::Outcome::OUT_OF_MEMORY;
    list.push_back(
        {DoubtId::kIncomplete,
         fmt::format(
             "the traced program broke off ({}), and what it would have needed next is not known",
             ending_name(outcome)),
         ErrorBound(saw_enough ? std::optional(Bytes()) : std::nullopt, Bytes())});
  } else if (summary_.steps == 1) {
    Bytes state;
    for (size_t id = 1; id < program_.allocations().size(); ++id) {
      const Allocation& allocation = program_.allocations()[id];
      const bool outlives_step = allocation.free_event == trace_.events_size() ||
                                 program_.place(allocation.free_event).step > 1;
      if (program_.place(allocation.event).phase == pb::OPTIMIZER && outlives_step) {
        state += sized.sizes.storages[id];
      }
    }
    list.push_back({DoubtId::kOneStep,
                    "a second step, which carries the optimizer's state, was not traced",
                    ErrorBound::up_to(state)});
  } else if (summary_.steps == 0 && summary_.has_backward && !summary_.has_update && !is_idle) {
    list.push_back({DoubtId::kNoOptimizer, "no optimizer took a step, so none's state is counted",
                    ErrorBound::moves_nothing()});
  }
}

void DoubtFinder::about_failures(List& list) const {
  if (lowered_.caught_failures.empty()) return;
  const int event = lowered_.caught_failures.front();
  const std::string source = program_.describe(event).source;
  // If it went on at another size than was stated, its training says nothing of that one.
  const bool was_probing = inputs_.first_event() > 0 && !batch_mismatch_;
  list.push_back({DoubtId::kCaughtOom,
                  fmt::format("the program went on after {}, the first of {}{}; {}",
                              counted(std::ssize(lowered_.caught_failures), "failed request"),
                              to_string(Bytes(trace_.events(event).failed_allocation().bytes())),
                              source.empty() ? "" : " at " + source,
                              was_probing ? "the verdict is about the training that followed"
                                          : "what it does where that goes otherwise is not known"),
                  ErrorBound(was_probing ? std::optional(Bytes()) : std::nullopt, Bytes())});
}

void DoubtFinder::about_allocator(const AllocatorPlan& plan, Bytes used, List& list) const {
  if (!plan.unread.empty()) {
    list.push_back({DoubtId::kAllocatorSettings,
                    "the replay does not follow " + joined(plan.unread, ", "),
                    ErrorBound::moves_nothing()});
  }
  if (std::ranges::any_of(plan.settings, &AllocatorSettings::reuses_during_capture)) {
    list.push_back({DoubtId::kAllocatorSettings,
                    "graph_capture_record_stream_reuse is replayed as False, which can need more",
                    ErrorBound::moves_nothing()});
  }
  if (plan.settings.size() > 1) {
    list.push_back(
        {DoubtId::kAllocatorSettings,
         fmt::format(
             "as it runs, the program sets '{}', and so does the replay{}", plan.last_change,
             plan.is_chosen ? "; that overrides --alloc-conf as it would the variable" : ""),
         ErrorBound::moves_nothing()});
  }
  // Whatever the cause, a replay that misses PyTorch's own figure is that much less sure.
  const Bytes measured(trace_.outcome().peak_reserved_bytes());
  if (trace_.outcome().has_peak_reserved_bytes() && measured != replayed_reserved_ &&
      replayed_reserved_ > Bytes()) {
    const Bytes gap = used.times(static_cast<double>((measured - replayed_reserved_).count()) /
                                 static_cast<double>(replayed_reserved_.count()));
    list.push_back({DoubtId::kReplayGap,
                    fmt::format("as recorded, the replay reserves {} where PyTorch reserved {}",
                                to_string(replayed_reserved_), to_string(measured)),
                    ErrorBound(std::max(gap, Bytes()), std::max(-gap, Bytes()))});
  }
  if (!lowered_.depends_on_timing) return;
  list.push_back({DoubtId::kStreams,
                  "memory shared between streams is reused at some time between the two that are "
                  "shown; it must fit at both",
                  ErrorBound::moves_nothing()});
}

// Runs in which values were guessed high, and low, show what the guesses decide.
Doubt DoubtFinder::with_other_guesses(Doubt doubt, const SizedRequests& sized) const {
  ErrorBound bound = ErrorBound::moves_nothing();
  for (const pb::FurtherRuns::Variant& run : trace_.further_runs().guesses()) {
    const Bytes moved = most_at_once(program_, sized.sizes.storages,
                                     simulator_.sizer().activations(), trace_.events_size())
                            .times(std::abs(run.activations() - 1));
    const bool is_more = run.activations() > 1;
    bound.more = std::max({bound.more.value(), is_more ? moved : Bytes(), Bytes(run.more_bytes())});
    bound.less = std::max(bound.less, is_more ? Bytes() : moved);
  }
  if (bound.more.value() + bound.less == Bytes()) return doubt;
  doubt.text += fmt::format("; with other guesses the program needs {}",
                            bound.more > Bytes() ? "more" : "less");
  doubt.bound = doubt.bound + bound;
  doubt.is_warning = bound.more > Bytes();
  return doubt;
}

void DoubtFinder::about_device(const SizedRequests& sized, Bytes used, List& list) const {
  if (!trace_.provenance().device().is_virtual()) {
    if (summary_.unmodelled.empty()) return;
    list.push_back({DoubtId::kUnmodelled,
                    "CUPTI was not to be had, so the trace lacks kernels or their times",
                    ErrorBound::moves_nothing()});
    return;
  }
  std::vector<std::string> approximated = summary_.approximated;
  std::erase(approximated, kUnsizedCommunicator);
  if (!summary_.guesses.empty()) {
    list.push_back(with_other_guesses(about_guesses(program_, summary_, used), sized));
  }
  if (!summary_.unmodelled.empty()) {
    list.push_back({DoubtId::kUnmodelled,
                    "the virtual device refused " + joined(summary_.unmodelled, ", ") +
                        ", so the program may go another way on a GPU",
                    std::ranges::all_of(summary_.unmodelled, only_observes)
                        ? ErrorBound::moves_nothing()
                        : ErrorBound::unknown()});
  }
  if (!approximated.empty()) {
    list.push_back({DoubtId::kApproximated,
                    "the virtual device made up its answers to " + joined(approximated, ", "),
                    ErrorBound::moves_nothing()});
  }
}

}  // namespace vramcast
