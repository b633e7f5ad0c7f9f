#pragma once

// The changes that advice is made of.

#include <functional>

#include "analyzer/analysis.h"
#include "analyzer/planning/planner.h"
#include "job/job.h"

namespace vramcast {

struct Remedy {
  std::string change;  // to show: as flags of `simulate`, where it has any
  std::string edit;
  std::string effect;  // on the results; empty if they stay as they are
  std::function<void(Job&)> make;
  bool needs_hardware = false;
  std::string switch_name;            // in the trace's Libraries, if a new run makes it
  std::vector<PlannedLayers> layers;  // of a plan

  // What it makes of a job that sets nothing.
  [[nodiscard]] Job alone() const;
  [[nodiscard]] bool is_plan() const { return !alone().changes.plan.runs.empty(); }
};

using Remedies = std::vector<Remedy>;

Job with(Job job, const Remedies& remedies);

// One that is shown as the flags that make it.
Remedy by_flags(std::string edit, std::string effect, std::function<void(Job&)> make,
                bool needs_hardware = false);

// Null if the program's libraries offer none of that name, or the traced run had it on.
const pb::Libraries::Switch* switch_named(const pb::Trace& trace, std::string_view name);

// The edit that puts the program on several GPUs, under DDP or FSDP.
std::string spreading_edit(const pb::Trace& trace, Parallelism how);

// Nothing if the optimizer has no such form, or has it already.
std::optional<Remedy> fused_optimizer(const Analysis& recorded, const Job& job);

// Nothing if they are on already.
std::optional<Remedy> expandable_segments(const Analysis& now);

// The fewest parts first.
std::vector<Remedy> accumulations(const Analysis& now);

// The edits that `explain`'s findings name. `recorded` is of the trace itself.
std::vector<Remedy> fixes(const Analysis& recorded, const Analysis& now);

// Others that leave the results and the hardware as they are. `recorded` is of the trace itself,
// and `now` of the job.
std::vector<Remedy> harmless_remedies(const Analysis& recorded, const Analysis& now,
                                      const Job& job);

// Nothing if the job has no CUDA graphs.
std::optional<Remedy> without_graphs(const Analysis& now);

// The call that applies it, as part of a sentence.
std::string applying(const Plan& plan, const std::string& quoted_path);

Remedy following(const FoundPlan& found);

// Each list is in the order to try, and its first that fits is the one to offer.
std::vector<std::vector<Remedy>> costly_remedies(const Analysis& now, const Job& job);

// Nothing if autocast is on already.
std::optional<Remedy> mixed_precision(const Analysis& now);
std::optional<Remedy> checkpointed_blocks(const Analysis& now);

}  // namespace vramcast
