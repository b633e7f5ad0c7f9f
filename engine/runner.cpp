#include "engine/runner.h"

#include <algorithm>
#include <chrono>

#include "base/file.h"
#include "base/input_error.h"
#include "base/installation.h"
#include "base/text.h"
#include "engine/further/further_runs.h"
#include "engine/ranks/rank_runs.h"
#include "job/layout.h"
#include "job/recipe.h"
#include "proto/ranks.h"
#include "proto/shown_recipe.h"
#include "proto/trace_summary.h"
#include "simulator/cluster.h"
#include "simulator/replay/allocator_plan.h"
#include "tracer/launcher/environment.h"
#include "tracer/launcher/shareable.h"

namespace vramcast {
namespace {

// Only such variables are ever recorded, so any other was put there to be acted on.
bool is_library_setting(const std::string& name) {
  return name.find('=') == std::string::npos &&
         (name.starts_with("PYTORCH_") || name.starts_with("CUBLAS") ||
          name.starts_with("TORCH_CUBLAS") || name == "CUDA_MODULE_LOADING");
}

bool asks_for_virtual_device(const Job& job) {
  return job.machine.capacity || job.machine.taken || job.changes.world || job.recipe.devices ||
         job.recipe.computes || job.recipe.rank || job.machine.nodes || job.changes.tensor_parts ||
         job.changes.stages || job.changes.expert_load;
}

}  // namespace

TraceRequest request_for(const Job& job, bool enforced) {
  TraceRequest request = {.recipe = stored_recipe(job)};
  request.batch = first_batch(job, request.recipe);
  const Machine& machine = job.machine;
  const std::optional<std::string> usual = environment_variable("VRAMCAST_GPU");
  if (machine.gpu == nullptr && !usual && !enforced && !asks_for_virtual_device(job)) {
    request.real_cards = real_cards();
  }
  request.is_virtual = request.real_cards.empty();
  if (request.is_virtual) {
    const Gpu& gpu =
        machine.gpu != nullptr ? *machine.gpu : find_gpu(usual.value_or(std::string(kDefaultGpu)));
    request.gpu_id = gpu.id;
    request.card = virtual_card(gpu, machine.capacity.value_or(gpu.capacity()),
                                machine.taken.value_or(Bytes()), enforced);
  } else {
    request.card = request.real_cards.front();
  }
  if (const auto flags = imitated_flags(request.recipe); is_real_run(request) && !flags.empty()) {
    throw InputError(
        "--steps all on a real GPU is a real run, whose results are kept, and {} would spoil them; "
        "give --steps a number, or edit the program",
        joined(flags, " and "));
  }
  request.output = default_trace_name(request.recipe, request.batch);
  return request;
}

TraceResult run_first(const TraceRequest& request) { return run_ranks(request); }

TraceResult run_and_measure(TraceRequest request,
                            const std::function<void(const TraceResult&)>& on_first) {
  std::optional<ForkServers> servers;
  if (foresees_further_runs(request)) request.servers = servers.emplace().folder();
  const auto start = std::chrono::steady_clock::now();
  TraceResult result = run_ranks(request);
  const bool is_slow = std::chrono::steady_clock::now() - start > std::chrono::minutes(3);
  on_first(result);
  if (result.was_interrupted) return result;
  TraceDraft draft = std::move(result.trace).release();
  add_further_runs(request, {.is_slow = is_slow}, usual_budget(), *draft);
  if (draft->further_runs().ByteSizeLong() > 0) replace_output(request, *draft);
  result.trace = LoadedTrace(std::move(draft), request.output);
  return result;
}

void require_program(const pb::Provenance& traced, std::string_view flag) {
  require_full_trace(traced, flag);
  if (!is_withheld(traced.recipe())) return;
  throw InputError(
      "{} runs the traced program again, and this trace was made with --shareable, which leaves "
      "that out; trace it without",
      flag);
}

LoadedTrace run_to_conclusion(SharedRuns& runs, const TraceRequest& request) {
  auto [trace, log] = runs.run(request);
  if (is_conclusive(request, trace->outcome())) return std::move(trace);
  if (trace->outcome().ending() == pb::Outcome::INTERRUPTED) throw RerunInterrupted();
  const size_t shown = runs.expects_failures() ? 0 : 10;
  const std::string printed = secrets_of(request.recipe).hidden_in(read_file(log).value_or(""));
  const std::vector<std::string> lines = split(trimmed(printed), '\n');
  for (size_t i = lines.size() - std::min(lines.size(), shown); i < lines.size(); ++i) {
    runs.say("| " + lines[i]);
  }
  // An exception from before CUDA was started is only in what it printed.
  std::string error = trace->outcome().error();
  if (shown == 0 && error.starts_with("exit code") && !trimmed(printed).empty()) {
    constexpr size_t kLongestLine = 300;
    const auto raised = std::find_if(lines.rbegin(), lines.rend(), [](const std::string& one) {
      return one.find("Error") != std::string::npos || one.find("error") != std::string::npos;
    });
    error += ": " + (raised == lines.rend() ? lines.back() : *raised).substr(0, kLongestLine);
  }
  throw RerunFailed(fmt::format("the program did not run to its end this time ({}) {}",
                                ending_name(trace->outcome()), error));
}

Verified verified_by(const pb::Trace& run, const Scenario& scenario) {
  const pb::Outcome& outcome = run.outcome();
  if (const TraceSummary summary = summarize(run);
      ran_to_its_end(outcome) && !summary.idle_optimizers.empty()) {
    throw ProgramRefusal("in the new run, {}", idle_optimizers_text(summary));
  }
  if (ran_to_its_end(outcome) && run.ranks().stages() > 0 && !run.ranks().gap().empty()) {
    throw ProgramRefusal("in the new run, {}", run.ranks().gap());
  }
  const std::string settings = traced_allocator_settings(run.provenance());
  const bool overrode = scenario.allocator_settings && settings != *scenario.allocator_settings;
  return {ran_to_its_end(outcome), Bytes(outcome.peak_allocated_bytes()),
          Bytes(outcome.peak_reserved_bytes()), overrode ? std::optional(settings) : std::nullopt};
}

Rerun::Rerun(const pb::Trace& first, const Job& job, SharedRuns& runs)
    : program_(first.provenance()), measured_(first.further_runs()), runs_(runs) {
  if (!job.recipe.is_empty()) {
    *program_.mutable_recipe() = stored_recipe(job);
    return;
  }
  // On real GPUs, its launcher said how many ranks there are.
  if (!program_.device().is_virtual() && program_.world() > 1) {
    program_.mutable_recipe()->set_world(program_.world());
  }
  add_to_recipe(job, *program_.mutable_recipe());
  if (job.changes.world) return;
  ranks_ = ranks_as_in(first);
  strays_ = first.ranks().strays();
}

void Rerun::stop_after(int steps) {
  pb::Recipe& recipe = *program_.mutable_recipe();
  if (recipe.steps() == 0 || recipe.steps() > steps) recipe.set_steps(steps);
  recipe.clear_time_limit();
}

TraceRequest Rerun::request(const Scenario& scenario, bool enforced) const {
  if (scenario.batch != program_.batch() && !takes_batch(program_.recipe())) {
    throw InputError(
        "--retrace cannot change this command's batch size; trace it with {{bs}} where it takes "
        "one, as in `trace run --bs 32 -- python train.py -b {{bs}}`");
  }
  TraceRequest request = {.recipe = program_.recipe(),
                          .batch = program_.batch_inferred() ? 0 : scenario.batch,
                          .gpu_id = scenario.gpu->id,
                          .card = virtual_card(*scenario.gpu, scenario.capacity + scenario.spill,
                                               scenario.taken + scenario.loaded.bytes, enforced),
                          .settings = settings_of(program_)};
  request.ranks = ranks_;
  request.ranks.strays = taken_by_strays(scenario, program_, strays_);
  std::erase_if(request.settings, [](const auto& one) { return !is_library_setting(one.first); });
  // Both names are set, since either may be in our own environment.
  const std::string settings =
      scenario.allocator_settings.value_or(traced_allocator_settings(program_));
  for (const char* name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (!settings.empty() || environment_variable(name) || request.settings.contains(name)) {
      request.settings[name] = settings;
    }
  }
  check_recipe(request.recipe);
  if (request.recipe.workload().empty()) {
    if (!std::filesystem::is_directory(request.recipe.folder())) {
      throw InputError("the traced command ran in {}, which is not here", request.recipe.folder());
    }
  } else {
    request.recipe.clear_folder();
  }
  return request;
}

LoadedTrace Rerun::run(const Scenario& scenario, bool enforced) const {
  LoadedTrace made = run_to_conclusion(runs_, request(scenario, enforced));
  const auto moves = [](const auto& one) { return one.activations() != 1 || one.more_bytes() > 0; };
  if (std::ranges::none_of(measured_.guesses(), moves) && !measured_.has_busy_experts())
    return made;
  TraceDraft draft = std::move(made).release();
  for (pb::Trace* kind : kinds_of_rank(*draft)) {
    *kind->mutable_further_runs()->mutable_guesses() = measured_.guesses();
    if (!measured_.has_busy_experts()) continue;
    // Its share of the activations holds at another size too, and its bytes do not.
    kind->mutable_further_runs()->mutable_busy_experts()->set_activations(
        measured_.busy_experts().activations());
  }
  return {std::move(draft), "the new trace"};
}

}  // namespace vramcast
