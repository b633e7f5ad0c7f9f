#include "simulator/what_if/checkpoint/plan_calls.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/input_error.h"
#include "job/plan_rules.h"
#include "program/call_structure.h"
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

// The calls that a plan names, in one pass through a model.
class PassSelector {
 public:
  PassSelector(const Program& program, const ModuleCall& pass, int next_pass,
               const std::map<std::string, std::uint32_t>& modules)
      : program_(program), pass_(pass), next_pass_(next_pass), modules_(modules) {
    for (const ModuleCall& call : program.module_calls(pass.begin, pass.end))
      calls_[call.module].push_back(&call);
  }

  void select(const Plan& plan, Selection& selection) {
    for (size_t run = 0; run < plan.runs.size(); ++run) {
      for (size_t member = 0; member < plan.runs[run].members.size(); ++member)
        find(plan.runs[run], run, member);
    }
    std::map<size_t, int> firsts;  // the event of each run's first member
    int member_end = -1;
    for (auto& [begin, one] : found_) {
      if (begin < member_end) continue;
      member_end = one.end;
      one.call.first = firsts.try_emplace(one.run, begin).first->second;
      selection[begin] = std::move(one.call);
    }
  }

 private:
  struct Found {
    size_t run;
    int end;
    SelectedCall call;
  };

  [[nodiscard]] const ModuleCall* call_of(const PlanMember& member) const {
    const auto calls = calls_.find(modules_.at(member.path));
    return calls == calls_.end() || member.call > std::ssize(calls->second)
               ? nullptr
               : calls->second[member.call - 1];
  }

  void find(const PlanRun& run, size_t number, size_t place) {
    const PlanMember& member = run.members[place];
    const ModuleCall* call = call_of(member);
    if (call == nullptr) return;
    const ModuleCall* until = run.until.empty() ? nullptr : call_of(run.until[place]);
    const auto add = [&](int begin, int end, std::optional<FunctionCall> function) {
      // If that call does not come, or has come, the copies are waited for when the pass ends.
      const int awaited = until != nullptr && until->end >= end ? until->end : pass_.end;
      found_[begin] = {number,
                       end,
                       {0, run.treatment, std::move(function),
                        run.until.empty() || member.is_loss ? 0 : awaited}};
    };
    if (member.is_whole()) return add(call->begin, call->end, std::nullopt);
    const auto [known, is_new] = functions_.try_emplace(member.is_loss ? nullptr : call);
    if (is_new)
      known->second = member.is_loss ? functions_after(program_, pass_, next_pass_)
                                     : functions_in(program_, *call);
    for (int i = member.first; i <= std::min<std::int64_t>(member.last, std::ssize(known->second));
         ++i) {
      const FunctionCall& function = known->second[i - 1];
      add(function.begin, function.end, function);
    }
  }

  const Program& program_;
  const ModuleCall& pass_;
  int next_pass_;
  const std::map<std::string, std::uint32_t>& modules_;
  std::map<std::uint32_t, std::vector<const ModuleCall*>> calls_;
  std::map<const ModuleCall*, std::vector<FunctionCall>> functions_;
  std::map<int, Found> found_;  // by the event that begins each
};

}  // namespace

std::uint32_t unwrapped(const pb::Trace& trace, std::uint32_t root) {
  const std::string& name = entry(trace.modules(), root).class_name();
  const bool wraps =
      name == "DataParallel" || name == "DistributedDataParallel" || name == "OptimizedModule";
  const bool has_child = std::cmp_less(root, trace.modules_size()) &&
                         entry(trace.modules(), root + 1).parent() == root;
  return wraps && has_child ? unwrapped(trace, root + 1) : root;
}

Plan empty_plan(const Program& program, std::uint32_t model) {
  const pb::Trace& trace = program.trace();
  const pb::Module& module = entry(trace.modules(), model);
  Plan plan = {own_class(module), std::ssize(modules_of(trace, model))};
  std::uint32_t root = model;
  while (entry(trace.modules(), root).parent() != 0) root = entry(trace.modules(), root).parent();
  const Model* found = program.models().trained_at(root);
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

std::vector<ModuleCall> passes_through(const Program& program,
                                       std::span<const std::uint32_t> models) {
  std::vector<ModuleCall> passes;
  for (const ModuleCall& call : program.module_calls()) {
    if (std::ranges::binary_search(models, call.module) && call.phase == pb::FORWARD &&
        (passes.empty() || call.begin > passes.back().end)) {
      passes.push_back(call);
    }
  }
  return passes;
}

Selection select_runs(const Program& program, const Plan& plan) {
  const std::vector<std::uint32_t> models = find_models(program, plan);
  std::map<std::uint32_t, std::map<std::string, std::uint32_t>> modules;
  for (const std::uint32_t model : models) modules[model] = modules_of(program.trace(), model);
  const std::vector<ModuleCall> passes = passes_through(program, models);
  Selection selection;
  for (size_t i = 0; i < passes.size(); ++i) {
    const int next = i + 1 < passes.size() ? passes[i + 1].begin : program.trace().events_size();
    PassSelector(program, passes[i], next, modules.at(passes[i].module)).select(plan, selection);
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

bool is_hidden_from_plans(const Program& program, int saved) {
  return program.call(program.structure().operator_at(saved)).begin->is_redirected();
}

std::uint32_t parts_of_call(const Program& program, Treatment treatment, int begin, int end) {
  if (treatment == Treatment::kOffload)
    return static_cast<std::uint32_t>(program.events_of(pb::Event::kSaved, begin, end).size());
  const CallStructure& calls = program.structure();
  return static_cast<std::uint32_t>(
      std::ranges::count_if(program.events_of(pb::Event::kOperatorBegin, begin, end),
                            [&](int event) { return calls.is_statement(calls.call_at(event)); }));
}

}  // namespace vramcast
