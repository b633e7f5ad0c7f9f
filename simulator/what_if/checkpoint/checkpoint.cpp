#include "simulator/what_if/checkpoint/checkpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "base/text.h"
#include "simulator/what_if/checkpoint/plan_calls.h"
#include "simulator/what_if/checkpoint/recomputation.h"

namespace vramcast {
namespace {

// What a call made, did not return, and left with the program.
Bytes left_behind(const Program& program, const Member& call) {
  if (call.end == program.trace().events_size()) return {};
  const auto& results = program.trace().events(call.end).module_end().storages();
  Bytes total;
  for (const StorageId id : program.storages().born_between(call.begin, call.end)) {
    const StorageFacts& facts = program.storages()[id];
    if (facts.is_operand && facts.let_go > call.end && !facts.is_cached_cast() &&
        std::ranges::count(results, index_of(id)) == 0) {
      total += program.allocation(id).bytes;
    }
  }
  return total;
}

// A module that appends to a list appends again when it is recomputed, while one that sets an
// attribute replaces it. A trace does not tell them apart.
void note_side_effects(Change& change, const Regions& regions) {
  std::vector<bool> is_recomputed(regions.all().size());
  for (const Save& save : regions.saves()) is_recomputed[static_cast<size_t>(save.owner)] = true;
  std::map<std::uint32_t, Bytes> by_step;
  Bytes most;
  std::uint32_t example = 0;
  for (size_t id = 1; id < regions.all().size(); ++id) {
    const Region& region = regions.all()[id];
    if (!is_recomputed[id]) continue;
    Bytes left;
    for (const Member& call : region.members) left += left_behind(change.program, call);
    if (example == 0 && left > Bytes()) example = region.module;
    most = std::max(most, by_step[change.program.place(region.begin).step] += left);
  }
  if (example == 0) return;
  change.notes.notes.push_back(
      {{DoubtId::kCheckpointSideEffects,
        fmt::format(
            "{} keeps tensors that it does not return, and may keep more when it is recomputed",
            module_label(entry(change.program.trace().modules(), example))),
        ErrorBound::up_to(most)}});
}

// A trace does not show what is saved under the program's own checkpoints.
void note_own_checkpoints(Change& change, const Selection& selection) {
  const pb::Trace& trace = change.program.trace();
  const ModuleSet repeated = modules_called_in_backward(change.program);
  std::uint32_t first = 0;
  for (const auto& [event, call] : selection) {
    const std::uint32_t module = call.function ? change.program.place(event).module
                                               : trace.events(event).module_begin().module();
    if (repeated.contains(module) && (first == 0 || module < first)) first = module;
  }
  if (first == 0) return;
  change.notes.notes.push_back(
      {{DoubtId::kCheckpointNested,
        fmt::format("the program already recomputes {}, which hides what it saves",
                    module_label(entry(trace.modules(), first))),
        ErrorBound::unknown()}});
}

void note_hidden_saves(Change& change, const Regions& regions) {
  const auto is_hidden = [&](const Save& save) {
    return save.owner != RegionId::kNone && is_hidden_from_plans(change.program, save.event);
  };
  if (std::ranges::none_of(regions.saves(), is_hidden)) return;
  change.notes.notes.push_back(
      {{DoubtId::kPlanUnseen,
        "the plan keeps some of what is saved under `torch.func` or by a subclass of Tensor",
        ErrorBound::unknown()}});
}

bool rewrite(Change& change, const Selection& selection, Means means, std::string text) {
  const DoubtId id = means == Means::kPlan ? DoubtId::kPlan : DoubtId::kCheckpoint;
  const Regions regions(change.program, selection);
  note_own_checkpoints(change, selection);
  const auto is_placeholder = [](const Save& save) { return save.owner != RegionId::kNone; };
  if (std::ranges::none_of(regions.saves(), is_placeholder)) {
    change.notes.notes.push_back(
        {{id, "no change, as the trace shows nothing that these modules save",
          ErrorBound::moves_nothing()}});
    return false;
  }
  const OutsideCopies copies =
      means == Means::kPlan ? outside_copies(change.program, regions) : OutsideCopies();
  write_with_recomputation(change.program, regions, copies, means, change.out());
  change.describe(id, std::move(text));
  // A plan runs no module's code a second time.
  if (means == Means::kCheckpoint) note_side_effects(change, regions);
  if (means == Means::kPlan) note_hidden_saves(change, regions);
  if (copies.left_out > Bytes()) {
    change.notes.notes.push_back({{DoubtId::kPlanBuffers,
                                   "small buffers, such as batch norm's statistics, are copied so "
                                   "that they are updated once",
                                   ErrorBound::up_to(copies.left_out)}});
  }
  return true;
}

}  // namespace

ModuleSet modules_called_in_backward(const Program& program) {
  ModuleSet modules;
  for (const ModuleCall& call : program.module_calls()) {
    if (call.phase == pb::BACKWARD) modules.insert(call.module);
  }
  return modules;
}

bool checkpoint_selected(Change& change, const ModuleSet& modules) {
  return rewrite(
      change, select_calls(change.program, modules), Means::kCheckpoint,
      fmt::format("{} recomputed in the backward pass", counted(std::ssize(modules), "module")));
}

bool checkpoint_modules(Change& change) {
  if (change.asked.checkpoint.empty()) return false;
  return checkpoint_selected(change,
                             select_modules(change.program.trace(), change.asked.checkpoint));
}

bool follow_plan(Change& change) {
  const Plan& plan = change.asked.plan;
  if (plan.runs.empty()) return false;
  const bool is_graphed = change.asked.graphs ? change.asked.graphs != GraphMode::kOff
                                              : change.program.has(pb::Event::kCapture);
  if (is_graphed && std::ranges::count(plan.runs, Treatment::kOffload, &PlanRun::treatment) > 0) {
    throw InputError(
        "a plan that offloads cannot be captured in a CUDA graph; make one for the job with its "
        "graphs");
  }
  if (change.program.has_operator(Trait::kCompiledFunction)) {
    throw BeyondRewriting(
        "the compiler decides what a plan saves within torch.compile, so a trace cannot show it");
  }
  return rewrite(
      change, select_runs(change.program, plan), Means::kPlan,
      fmt::format("{} of modules recomputed or offloaded", counted(std::ssize(plan.runs), "run")));
}

}  // namespace vramcast
