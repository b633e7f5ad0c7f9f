#include <mutex>

#include "base/input_error.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cli/answerer.h"
#include "cli/arguments.h"
#include "cli/rerun.h"
#include "cli/terminal.h"
#include "cli/what_if_flags.h"
#include "importers/open_recording.h"
#include "simulator/traced_gpu.h"

namespace vramcast::cli {
namespace {

// The values of the flags that can be lists. An empty one means "as traced".
struct Sweep {
  std::vector<const Gpu*> gpus;
  std::vector<Bytes> capacities;
  std::vector<std::int64_t> batches;
  std::optional<Bytes> taken;
  Scenario machine = {};  // what all the scenarios share
};

CudaChoice parse_cuda(const SimulateFlags& flags) {
  CudaChoice choice = {.version = flags.cuda};
  if (!flags.module_loading) return choice;
  const std::string loading = lower_case(trimmed(*flags.module_loading));
  if (loading != "lazy" && loading != "eager") {
    throw InputError("--module-loading takes lazy or eager, not '{}'", *flags.module_loading);
  }
  choice.loads_eagerly = loading == "eager";
  return choice;
}

Sweep parse_sweep(const SimulateFlags& flags) {
  Sweep sweep = {
      .machine = {.allocator_settings = flags.allocator_settings, .has_display = flags.display}};
  if (flags.spill) sweep.machine.spill = parse_bytes(*flags.spill, "--spill");
  if (flags.link) sweep.machine.link = parse_link(*flags.link);
  if (flags.allocator_settings) {
    AllocatorSettings().apply(*flags.allocator_settings, allocator_release(""), "--alloc-conf");
  }
  if (flags.taken) sweep.taken = parse_taken(flags.taken);
  for (const std::string& name : list_items(flags.gpus)) {
    if (lower_case(name) != "all") {
      sweep.gpus.push_back(&find_gpu(name));
      continue;
    }
    for (const Gpu& gpu : gpu_catalogue()) sweep.gpus.push_back(&gpu);
  }
  for (const std::string& size : list_items(flags.memories)) {
    sweep.capacities.push_back(parse_capacity(size));
  }
  for (const std::string& batch : list_items(flags.batches)) {
    sweep.batches.push_back(parse_count(batch, "--bs", kLargestBatch));
  }
  return sweep;
}

// The scenarios point into `traced_gpu`, which is filled in if they are of the traced card.
std::vector<Scenario> scenarios_of(Sweep sweep, const pb::Trace& trace, Gpu& traced_gpu) {
  const pb::Provenance& traced = trace.provenance();
  if (sweep.gpus.empty()) {
    const pb::Device& device = traced.device();
    traced_gpu = gpu_of(device);
    sweep.gpus = {&traced_gpu};
    if (sweep.capacities.empty()) sweep.capacities = {Bytes(device.capacity_bytes())};
    // What a real card lacked includes the code that was loaded.
    const Bytes code = device.is_virtual() ? Bytes() : loaded_code(trace, {}).bytes;
    const Bytes traced_taken = Bytes(device.unavailable_bytes()) - traced_gpu.context - code;
    if (!sweep.taken) sweep.taken = std::max(traced_taken, Bytes());
  }
  if (sweep.batches.empty()) sweep.batches = {traced.batch()};
  const Bytes display = sweep.machine.has_display ? display_memory().usual : Bytes();
  std::vector<Scenario> scenarios;
  for (const Gpu* gpu : sweep.gpus) {
    for (const Bytes capacity :
         sweep.capacities.empty() ? std::vector{gpu->capacity()} : sweep.capacities) {
      for (const std::int64_t batch : sweep.batches) {
        Scenario& scenario = scenarios.emplace_back(sweep.machine);
        scenario.gpu = gpu;
        scenario.capacity = capacity;
        scenario.taken = sweep.taken.value_or(Bytes()) + display;
        scenario.batch = batch;
        if (std::ssize(scenarios) > kMostConfigurations) {
          throw InputError("a sweep is limited to {} configurations", kMostConfigurations);
        }
      }
    }
  }
  return scenarios;
}

std::vector<Answer> answer_all(const SimulateFlags& flags, const std::vector<Scenario>& scenarios,
                               WhatIfSimulator& simulator, CudnnOracle& oracle) {
  std::vector<Answer> answers(scenarios.size());
  const auto answer = [&](size_t i) {
    answers[i] = Answerer(flags, simulator, oracle).answer(scenarios[i]);
  };
  // A rerun announces itself, and can take all of the host's memory.
  if (flags.verify || flags.retrace) {
    for (size_t i = 0; i < scenarios.size(); ++i) answer(i);
    return answers;
  }
  Progress progress;
  std::mutex mutex;
  for_each_in_parallel(scenarios.size(), [&](size_t i) {
    {
      const std::lock_guard lock(mutex);
      progress.show(
          fmt::format("simulating {} ({} of {})", scenarios[i].gpu->id, i + 1, scenarios.size()));
    }
    answer(i);
  });
  return answers;
}

ExitCode exit_code(const std::vector<Answer>& answers, const SimulateFlags& flags) {
  if (answers.size() > 1) return kAnswered;
  const Answer& only = answers.front();
  const bool good = only.limits && flags.batches.empty()
                        ? only.limits->max_batch > 0
                        : only.prediction.verdict == Verdict::kFits;
  return good ? kAnswered : kDoesNotFit;
}

}  // namespace

ExitCode simulate(const SimulateFlags& flags) {
  Sweep sweep = parse_sweep(flags);
  const CudaChoice cuda = parse_cuda(flags);
  const WhatIfs asked = parse_what_ifs(flags.what_ifs);
  if (!flags.scales.empty() && !flags.retrace) {
    throw InputError("--scale changes what a trace cannot predict, so it needs --retrace");
  }
  const std::filesystem::path path = find_trace(flags.trace);
  const LoadedTrace trace = open_recording(path);
  if (flags.verify) require_full_trace(trace->provenance(), "--verify");
  if (flags.retrace) require_full_trace(trace->provenance(), "--retrace");
  sweep.machine.loaded = loaded_code(*trace, cuda);
  Gpu traced_gpu;
  const std::vector<Scenario> scenarios = scenarios_of(sweep, *trace, traced_gpu);
  CudnnOracle oracle;
  WhatIfSimulator simulator(*trace, asked, oracle);
  Answers answers = {path, trace->provenance(), simulator.as_traced().summary(), {}};
  try {
    answers.list = answer_all(flags, scenarios, simulator, oracle);
  } catch (const RerunFailed& failure) {
    say(failure.what());
    return kProgramFailed;
  }
  (flags.json ? print_answers_json : print_answers_text)(answers);
  return exit_code(answers.list, flags);
}

}  // namespace vramcast::cli
