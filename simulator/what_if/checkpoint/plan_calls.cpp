#include "simulator/what_if/checkpoint/plan_calls.h"

#include <algorithm>
#include <map>

#include "base/input_error.h"
#include "job/plan_rules.h"
#include "program/models.h"

namespace vramcast {
namespace {

// fully_shard gives a module a class of its own.
std::string own_class(const pb::Module& module) {
  constexpr std::string_view kSharded = "FSDP";
  const std::string& name = module.class_name();
  return name.starts_with(kSharded) ? name.substr(kSharded.size()) : name;
}

// The model and all within it, by their paths from it.
std::map<std::string, std::uint32_t> modules_of(const pb::Trace& trace, std::uint32_t model) {
  std::map<std::string, std::uint32_t> found;
  std::vector<bool> is_within(trace.modules_size() + 1);
  for (std::uint32_t id = model; id < is_within.size(); ++id) {
    is_within[id] = id == model || is_within[entry(trace.modules(), id).parent()];
    if (is_within[id]) found[plan_member(trace, model, id, 1).path] = id;
  }
  return found;
}

ModelOutline outline_of(const Program& program, std::uint32_t model) {
  ModelOutline outline = {.parameters = empty_plan(program, model).parameters};
  for (const auto& [path, id] : modules_of(program.trace(), model)) {
    outline.modules[path] = {own_class(entry(program.trace().modules(), id))};
  }
  return outline;
}

// By module, and the number of its call in a pass.
std::map<std::pair<std::uint32_t, int>, size_t> runs_by_call(
    const pb::Trace& trace, const Plan& plan, const std::vector<std::uint32_t>& models) {
  std::map<std::pair<std::uint32_t, int>, size_t> runs;
  for (const std::uint32_t model : models) {
    const std::map<std::string, std::uint32_t> modules = modules_of(trace, model);
    for (size_t run = 0; run < plan.runs.size(); ++run) {
      for (const PlanMember& one : plan.runs[run].members)
        runs[{modules.at(one.path), one.call}] = run;
    }
  }
  return runs;
}

}  // namespace

std::uint32_t unwrapped(const pb::Trace& trace, std::uint32_t root) {
  const std::string& name = entry(trace.modules(), root).class_name();
  const bool wraps = name == "DataParallel" || name == "DistributedDataParallel";
  return wraps && entry(trace.modules(), std::min<std::uint32_t>(root + 1, trace.modules_size()))
                          .parent() == root
             ? root + 1
             : root;
}

Plan empty_plan(const Program& program, std::uint32_t model) {
  const pb::Trace& trace = program.trace();
  const pb::Module& module = entry(trace.modules(), model);
  Plan plan = {own_class(module), std::ssize(modules_of(trace, model))};
  const Model* found = program.models().trained_at(module.parent() == 0 ? model : module.parent());
  if (found == nullptr || is_sharded(trace)) return plan;
  plan.parameters = 0;
  for (const Weight* one : found->parameters) *plan.parameters += element_count(*one->use.tensor);
  return plan;
}

PlanMember plan_member(const pb::Trace& trace, std::uint32_t model, std::uint32_t module,
                       int call) {
  const std::string& prefix = entry(trace.modules(), model).path();
  const pb::Module& own = entry(trace.modules(), module);
  const size_t skipped = prefix.empty() ? 0 : std::min(prefix.size() + 1, own.path().size());
  return {own.path().substr(skipped), own_class(own), call};
}

std::vector<std::uint32_t> find_models(const Program& program, const Plan& plan) {
  const pb::Trace& trace = program.trace();
  std::vector<std::uint32_t> models;
  std::string cause = "the trace has no " + plan.model;
  for (std::uint32_t id = 1; id <= static_cast<std::uint32_t>(trace.modules_size()); ++id) {
    if (entry(trace.modules(), id).parent() != 0) continue;
    const std::uint32_t model = unwrapped(trace, id);
    if (own_class(entry(trace.modules(), model)) != plan.model) continue;
    const std::string fault = plan_mismatch(plan, outline_of(program, model));
    if (fault.empty()) models.push_back(model);
    cause = fmt::format("the trace has a {}, but {}", plan.model, fault);
  }
  if (!models.empty()) return models;
  throw InputError("the plan is for another model: {}; make one with `vramcast advise`", cause);
}

Selection select_runs(const Program& program, const Plan& plan) {
  const pb::Trace& trace = program.trace();
  const std::vector<std::uint32_t> models = find_models(program, plan);
  const auto runs = runs_by_call(trace, plan, models);

  Selection selection;
  std::map<std::uint32_t, int> calls;  // in this pass
  std::map<size_t, int> firsts;        // the event of each run's first member in it
  int pass_end = -1;
  int member_end = -1;
  for (const ModuleCall& call : program.module_calls()) {
    if (call.begin > pass_end) {
      if (!std::ranges::binary_search(models, call.module) || call.phase != pb::FORWARD) continue;
      pass_end = call.end;
      calls.clear();
      firsts.clear();
    }
    const auto run = runs.find({call.module, ++calls[call.module]});
    if (run == runs.end() || call.begin < member_end) continue;
    member_end = call.end;
    selection[call.begin] = {firsts.try_emplace(run->second, call.begin).first->second,
                             plan.runs[run->second].treatment};
  }
  return selection;
}

bool is_sharded(const pb::Module& module) {
  const std::string& name = module.class_name();
  return name.starts_with("FSDP") || name == "FullyShardedDataParallel";
}

bool is_sharded(const pb::Trace& trace) {
  return std::ranges::any_of(trace.modules(), [](const auto& one) { return is_sharded(one); });
}

}  // namespace vramcast
