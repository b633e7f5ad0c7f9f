#include "analyzer/search/scouting.h"

#include <algorithm>
#include <set>

#include "program/model_inputs.h"

namespace vramcast {
namespace {

// Whether the model was given its rank's share of {bs}, where that could be told.
bool divides_its_batch(const Run& run) {
  const pb::Provenance& traced = run.engine->traced();
  if (traced.world() < 2 || run.job.recipe.words.empty()) return false;
  const ModelInputs& inputs = run.engine->as_traced()->simulator().inputs();
  const std::vector<int> calls = inputs.training_calls();
  if (calls.empty()) return false;
  const std::vector<TensorUse> given = inputs.arguments_of(calls.front());
  const auto has = [&](std::int64_t size) {
    return !given.empty() && !given[0].tensor->sizes().empty() && given[0].tensor->sizes(0) == size;
  };
  return traced.batch() % traced.world() == 0 && has(traced.batch() / traced.world());
}

}  // namespace

Scout::Scout(const Searching& searching) : searching_(searching), evidence_(searching.evidence) {
  std::set<std::int64_t> batches;
  for (const SetUp& one : searching.space.set_ups) batches.insert(micro_batch_of(one.job));
  if (const std::optional<std::int64_t> global = searching.space.global_batch) {
    constexpr std::int64_t kLargestFirst = 16;
    std::int64_t batch = std::min(*global, kLargestFirst);
    while (*global % batch != 0) --batch;
    batches = {1, batch};
  }
  has_several_batches_ = batches.size() > 1;
  least_batch_ = *batches.begin();
  // At a small batch no loader is empty, but at 1 a batch is hard to tell from a broadcast.
  usual_batch_ = *std::next(batches.begin(), least_batch_ == 1 && batches.size() > 1 ? 1 : 0);
}

Job Scout::in_one_part(Job job, std::int64_t micro_batch) const {
  if (micro_batch == 0) return job;
  Changes& changes = job.changes;
  changes.accumulate = changes.micro_batch = {};
  changes.cuts_validation = false;
  job.sizes.batch = micro_batch * (job.sizes.global_batch ? changes.gpus() : 1);
  return job;
}

Job Scout::unsplit(Job job) const {
  Changes& changes = job.changes;
  // A command that spreads itself is only known as it does that, and a rewrite makes no ZeRO.
  if ((job.recipe.workload.empty() && !changes.parallel) || changes.offloads ||
      changes.strategy() > Parallelism::kFsdp) {
    return job;
  }
  changes.world = changes.tensor_parts = changes.stages = {};
  changes.parallel.reset();
  job.machine.nodes.reset();
  return job;
}

// A program that fails on one card is taken to fail on older ones too.
const Run* Scout::failed_run(const Job& job) const {
  for (const Run& run : evidence_.runs()) {
    if (!run.failure) continue;
    Job same = run.job;
    same.machine = job.machine;
    const bool holds = run.was_refused || run.job.machine.gpu->card.compute_capability >=
                                              job.machine.gpu->card.compute_capability;
    if (holds && same == job) return &run;
  }
  return nullptr;
}

std::string Scout::failure_of(const Job& job) const {
  const Run* usual = failed_run(in_one_part(job, usual_batch_));
  const Run* least = failed_run(in_one_part(job, least_batch_));
  if (usual != nullptr && (usual->was_refused || least != nullptr)) return usual->error;
  const Run* own = failed_run(job);
  return own != nullptr ? own->error : "";
}

Scouting Scout::next_for(const Job& job) const {
  if (std::string error = failure_of(job); !error.empty()) return {.error = std::move(error)};
  const auto is_known = [&](const Job& one) {
    const std::optional<Estimate> estimate = evidence_.estimate(one);
    return (estimate && !estimate->source.is_rough) ||
           (failed_run(one) == nullptr && evidence_.run_of(one, RunKind::kWhole) != nullptr);
  };
  const Job plain = in_one_part(job, usual_batch_);
  for (const Job& rung : {unsplit(plain), plain}) {
    if (failed_run(rung) == nullptr && !is_known(rung)) return {rung};
  }
  const Job least = in_one_part(job, least_batch_);
  if (failed_run(plain) != nullptr && !is_known(least)) return {least};
  return {};
}

// On the newest card, where attention takes least. A command is given ranks if any set-up has them,
// to see what it does with them.
const Run* Scout::first_run() {
  std::vector<Job> jobs;
  for (const SetUp& one : searching_.space.set_ups) jobs.push_back(one.job);
  std::ranges::stable_sort(jobs, {}, [](const Job& one) {
    return std::tuple(!one.changes.world, one.changes.gpus(),
                      -one.machine.gpu->card.compute_capability);
  });
  for (const Job& job : jobs) {
    const std::int64_t ranks = job.changes.gpus();
    const bool may_divide = searching_.space.global_batch && !job.recipe.words.empty();
    const auto sized = [&](std::int64_t batch) {
      const Job plain = in_one_part(job, may_divide ? (batch + ranks - 1) / ranks * ranks : batch);
      return job.recipe.workload.empty() ? plain : unsplit(plain);
    };
    std::vector<Job> tried = {sized(usual_batch_), sized(least_batch_)};
    for (size_t i = 0; i < tried.size() && !has_passed(searching_.deadline); ++i) {
      if (const Run* failed = failed_run(tried[i]); failed != nullptr && failed->was_refused) break;
      if (failed_run(tried[i]) != nullptr) continue;
      evidence_.run(std::span(tried).subspan(i, 1), RunKind::kWhole);
      const Run& run = evidence_.runs().back();
      if (run.engine) return &run;
      // It asks for its rank, as under torchrun.
      if (!tried[i].changes.world && run.error.find("RANK") != std::string::npos) {
        tried.emplace_back(Job(tried[i])).changes.world = 1;
      }
    }
  }
  return nullptr;
}

bool Scout::open() {
  const Run* run = first_run();
  if (run == nullptr) {
    const auto& all = evidence_.runs();
    if (!all.empty() && std::ranges::all_of(all, &Run::was_refused)) {
      std::rethrow_exception(all.front().failure);
    }
    return false;
  }
  if (searching_.space.global_batch && divides_its_batch(*run)) {
    Job whole = run->job;
    whole.sizes.global_batch = 0;
    evidence_.begin_again(whole);
    run = &evidence_.runs().back();
    if (!run->engine) return false;
  }
  // Operators show how training follows the batch size, but not whether validation does.
  Simulator& simulator = run->engine->as_traced()->simulator();
  const bool needs_laws =
      has_several_batches_ && (simulator.summary().has_validation || !simulator.can_change_batch());
  const std::optional<std::string>& max = searching_.goal.max;
  evidence_.measure(*run, {.sizes = max || needs_laws,
                           .cards = false,
                           .only_size = max.value_or(std::string(kBatchName))});
  // A program that accumulates may work out how much from its batch size, which a second one shows.
  const pb::Provenance& traced = simulator.traced();
  const std::int64_t ranks = std::max(traced.world(), 1);
  const std::int64_t whole = traced.batch() * (run->job.sizes.global_batch ? 1 : ranks);
  if (searching_.space.global_batch && !run->job.recipe.words.empty() &&
      run->samples > static_cast<double>(whole)) {
    const Job other = run->job.at_batch(traced.batch() * 2);
    evidence_.run({&other, 1}, RunKind::kWhole);
  }
  return true;
}

}  // namespace vramcast
