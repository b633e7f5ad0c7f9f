#include "cli/question.h"

#include "base/input_error.h"
#include "base/limits.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/trace_view.h"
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

CudaChoice parse_cuda(const QuestionFlags& flags) {
  CudaChoice choice = {.version = flags.cuda};
  if (!flags.module_loading) return choice;
  const std::string loading = lower_case(trimmed(*flags.module_loading));
  if (loading != "lazy" && loading != "eager") {
    throw InputError("--module-loading takes lazy or eager, not '{}'", *flags.module_loading);
  }
  choice.loads_eagerly = loading == "eager";
  return choice;
}

Sweep parse_sweep(const QuestionFlags& flags) {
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
  for (const std::string& size : number_items(flags.memories, "--memory")) {
    sweep.capacities.push_back(parse_capacity(size));
  }
  for (const std::string& batch : number_items(flags.batches, "--bs")) {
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

// So that a mistyped flag is refused before a large trace is read.
WhatIfs checked_flags(const QuestionFlags& flags) {
  parse_sweep(flags);
  parse_cuda(flags);
  return parse_what_ifs(flags.what_ifs);
}

}  // namespace

void check_flags(const QuestionFlags& flags) { checked_flags(flags); }

Question::Question(const QuestionFlags& flags)
    : asked_(checked_flags(flags)),
      path_(find_trace(flags.trace)),
      trace_(open_recording(path_)),
      simulator_(*trace_, asked_, oracle_),
      scenarios_(scenarios_for(flags)) {}

std::vector<Scenario> Question::scenarios_for(const QuestionFlags& flags) {
  Sweep sweep = parse_sweep(flags);
  sweep.machine.loaded = loaded_code(*trace_, parse_cuda(flags));
  return scenarios_of(sweep, *trace_, traced_gpu_);
}

const Scenario& Question::only_scenario(std::string_view command) const {
  if (scenarios_.size() > 1) {
    throw InputError("{} takes one card, capacity and batch size; `simulate` takes lists", command);
  }
  return scenarios_.front();
}

std::string Question::title() {
  return fmt::format("{}: {}; {}", path_.string(), what_was_traced(trace_->provenance()),
                     what_was_seen(trace_->provenance(), simulator_.as_traced().summary()));
}

}  // namespace vramcast::cli
