#include "analyzer/search/ways.h"

#include <algorithm>
#include <cmath>

#include "engine/search/reach.h"

namespace vramcast {
namespace {

const pb::Libraries::Switch* open_switch(const Habits& habits, std::string_view name) {
  const auto& all = habits.run->engine->trace().libraries().switches();
  const auto found = std::ranges::find(all, name, &pb::Libraries::Switch::name);
  return found == all.end() || found->is_made() || !found->lacks().empty() ? nullptr : &*found;
}

Remedy spreading(Parallelism how, const std::string& edit) {
  return by_flags(edit, "", [how](Job& one) { one.changes.parallel = how; });
}

std::vector<Remedies> spreads_of(const Job& job, const Habits& habits) {
  const Changes& changes = job.changes;
  if (changes.parallel || replicas_of(changes) == 1) return {{}};
  const pb::Libraries::Switch* own = open_switch(habits, "parallel");
  const std::string launch = " Start it with `torchrun --nproc-per-node N`.";
  const Remedy sharding = spreading(
      Parallelism::kFsdp,
      own != nullptr ? own->edit()
                     : "Before the optimizer is built, and in a process group, call `fully_shard` "
                       "on each block and on the model." +
                           launch);
  if (!job.recipe.workload.empty()) {
    if (changes.quantization || changes.graphs.value_or(GraphMode::kOff) != GraphMode::kOff) {
      return {{}};
    }
    return {{}, {sharding}};
  }
  if (habits.joins_ranks) {
    return own != nullptr ? std::vector<Remedies>{{}, {sharding}} : std::vector<Remedies>{{}};
  }
  return {{spreading(Parallelism::kDdp,
                     "In a process group, wrap the model in `DistributedDataParallel`, and give "
                     "each rank its own samples." +
                         launch)},
          {sharding}};
}

// What the job's batch must be, for all ranks to make up the global one.
std::optional<std::int64_t> share_of(std::int64_t global, const Job& job, const Habits& habits) {
  double shares = static_cast<double>(replicas_of(job.changes));
  if (job.recipe.workload.empty()) {
    // The program may accumulate by itself, and ranks that split a layer have one batch.
    Simulator& traced = habits.run->engine->as_traced()->simulator();
    const Scenario scenario = habits.run->engine->scenario_of({});
    const std::optional<StepTime> time =
        traced.time_step(scenario, traced.sized_for(scenario, Effort::kEstimate), 0).time;
    const double ranks = habits.is_batch_global ? 1 : static_cast<double>(traced.world());
    if (habits.is_batch_global) shares = 1;
    if (time && time->samples > 0) {
      shares *= time->samples / (static_cast<double>(scenario.batch) * ranks);
    }
  }
  const double share = static_cast<double>(global) / shares;
  const std::int64_t whole = std::llround(share);
  const bool is_even = whole > 0 && std::abs(share - static_cast<double>(whole)) < 1e-6 &&
                       (!habits.is_batch_global || whole % job.changes.gpus() == 0);
  return is_even ? std::optional(whole) : std::nullopt;
}

// Accumulating gives the same gradients, unless samples of a batch meet.
std::string effect_of_parts(const Habits& habits, std::int64_t samples) {
  Simulator& traced = habits.run->engine->as_traced()->simulator();
  if (traced.program().has_operator(Trait::kOfBatchNorm)) {
    return fmt::format("batch norm takes its statistics from {} at a time", samples);
  }
  for (const StorageId id : traced.program().storages().ids()) {
    const Law* law = traced.sizer().batch_law(id);
    if ((law != nullptr ? degree_of(*law) : traced.batch_analysis().degree(id)) > 1) {
      return fmt::format("what compares samples sees {} at a time", samples);
    }
  }
  return "";
}

Remedy in_parts(const Job& job, const Habits& habits, std::int64_t parts) {
  const std::int64_t each = micro_batch_of(job) / parts;
  const Engine& engine = *habits.run->engine;
  const std::string effect = effect_of_parts(habits, each);
  if (!habits.is_batch_global && is_trainers_batch(engine.trace())) {
    return by_flags(fmt::format("Give the Trainer `per_device_train_batch_size={}`, and {} times "
                                "its `gradient_accumulation_steps`.",
                                each, parts),
                    effect, [each](Job& one) { one.changes.micro_batch = each; });
  }
  return by_flags(
      fmt::format("Add up the gradients of {0} batches: divide the loss by {0}, and step after the "
                  "last.",
                  parts),
      effect, [parts, cuts = engine.summary().has_validation](Job& one) {
        one.changes.accumulate = parts;
        one.changes.cuts_validation = cuts;
      });
}

// Each is at least a fifth more than the last.
std::vector<Remedies> cuts_of(const Job& job, const Habits& habits, bool same_results) {
  constexpr std::int64_t kMostParts = 4096;
  if (job.changes.accumulate || job.changes.micro_batch) return {{}};
  const std::int64_t batch =
      job.sizes.batch.value() / (habits.is_batch_global ? job.changes.gpus() : 1);
  std::vector<Remedies> cuts;
  for (std::int64_t parts = job.changes.stages.value_or(1); parts <= std::min(batch, kMostParts);
       ++parts) {
    if (batch % parts != 0) continue;
    cuts.push_back(parts == 1 ? Remedies() : Remedies{in_parts(job, habits, parts)});
    if (same_results && parts > 1 && !cuts.back()[0].effect.empty()) cuts.pop_back();
    parts += parts / 5 - (parts >= 5 ? 1 : 0);
  }
  return cuts;
}

Remedies switches_of(const Job& job, const Habits& habits) {
  Remedies all;
  for (const auto& [name, member] : {std::pair("fused-loss", &Switches::fuses_loss),
                                     std::pair("gradient-checkpointing", &Switches::checkpoints)}) {
    const pb::Libraries::Switch* own = open_switch(habits, name);
    if (own == nullptr || job.changes.*member) continue;
    all.push_back(by_flags(own->edit(), "", [on = member](Job& one) { one.changes.*on = true; }));
    all.back().switch_name = name;
  }
  return all;
}

}  // namespace

Habits habits_of(const Evidence& evidence, const Job& job) {
  const pb::Provenance& first = evidence.first()->traced();
  Habits habits = {.joins_ranks = first.world() > 0,
                   .is_batch_global = first.recipe().is_batch_global()};
  for (const Run& run : evidence.runs()) {
    if (run.engine.get() == evidence.first()) habits.run = &run;
  }
  bool has_run_alone = false;
  for (const Run& run : evidence.runs()) {
    if (run.job.recipe != job.recipe) continue;
    const bool is_alike = run.job.sizes.global_batch.has_value() == habits.is_batch_global;
    if (run.engine && is_alike && habits.run->job.recipe != job.recipe) habits.run = &run;
    if (run.job.changes.world || job.recipe.words.empty()) continue;
    has_run_alone |= !run.failure;
    habits.needs_ranks |= habits.joins_ranks && run.failure;
  }
  habits.needs_ranks = (habits.needs_ranks && !has_run_alone) || first.recipe().world() == 1;
  return habits;
}

Way with_remedies(Way way, const Remedies& more) {
  for (const Remedy& remedy : more) {
    remedy.make(way.job);
    way.remedies.push_back(remedy);
  }
  return way;
}

std::vector<Way> ways_of(const Searching& searching, const SetUp& set_up, const Habits& habits) {
  Job job = set_up.job;
  if (habits.needs_ranks && !job.changes.world) job.changes.world = 1;
  std::vector<Remedies> cuts = {{}};
  if (const std::optional<std::int64_t> global = searching.space.global_batch) {
    job.sizes.batch = share_of(*global, job, habits);
    if (!job.sizes.batch) return {};
    if (habits.is_batch_global) job.sizes.global_batch = 0;
    cuts = cuts_of(job, habits, searching.goal.same_results);
  }
  std::vector<Way> ways;
  for (const Remedies& spread : spreads_of(job, habits)) {
    for (const Remedies& cut : cuts)
      ways.push_back(with_remedies(with_remedies({{}, job}, spread), cut));
  }
  for (const Remedy& one : searching.goal.has_remedies ? switches_of(job, habits) : Remedies()) {
    for (Way way : std::vector(ways)) {
      ++way.last_resorts;
      ways.push_back(with_remedies(std::move(way), {one}));
    }
  }
  return ways;
}

}  // namespace vramcast
