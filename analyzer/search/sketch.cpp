#include "analyzer/search/sketch.h"

#include <algorithm>

#include "analyzer/categories.h"
#include "analyzer/search/ways.h"
#include "engine/search/reach.h"
#include "simulator/laws/activations.h"

namespace vramcast {
namespace {

struct Split {
  explicit Split(const Job& job, bool is_spread = true)
      : tensor_parts(static_cast<double>(job.changes.tensor_parts.value_or(1))),
        stages(static_cast<double>(job.changes.stages.value_or(1))),
        replicas(is_spread ? static_cast<double>(replicas_of(job.changes)) : 1),
        micro_batch(micro_batch_of(job)),
        passes(stages),
        // A command's own strategy may be that.
        may_shard(job.changes.strategy() >= Parallelism::kFsdp ||
                  (!job.changes.parallel && job.recipe.workload.empty())) {
    if (job.changes.accumulate) passes = static_cast<double>(job.changes.parts());
    if (job.changes.micro_batch && job.sizes.batch) {
      passes = static_cast<double>(*job.sizes.batch) / static_cast<double>(micro_batch);
    }
  }

  [[nodiscard]] double shards() const { return tensor_parts * stages * (may_shard ? replicas : 1); }

  double tensor_parts, stages, replicas;
  std::int64_t micro_batch;
  double passes;
  bool may_shard;
};

// Without all that a sketch can scale.
Job program_of(Job job) {
  job.machine = {};
  job.sizes.batch.reset();
  Changes& changes = job.changes;
  changes.world = changes.accumulate = changes.micro_batch = {};
  changes.tensor_parts = changes.stages = {};
  changes.parallel.reset();
  changes.fuses_loss = changes.checkpoints = changes.cuts_validation = false;
  return job;
}

}  // namespace

template <typename Key, typename Value, typename Make>
const Value& Sketcher::kept(std::map<Key, Value>& known, const Key& key, Make make) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  Value value = make();
  const std::lock_guard lock(mutex_);
  return known.try_emplace(key, std::move(value)).first->second;
}

const Sketcher::Parts& Sketcher::parts_of(const Run& run) {
  return kept(parts_, &run, [&] {
    const Program& program = run.engine->as_traced()->simulator().program();
    const Dataflow flow(program);
    const Categories categories(flow);
    Parts parts = {std::vector(program.allocations().size(), Part::kRest)};
    for (const StorageId id : program.storages().ids()) {
      const Category category = categories.of(id);
      Part& part = parts.by_storage[index_of(id)];
      if (category == Category::kParameters || category == Category::kOptimizerState) {
        part = Part::kLasting;
      } else if (category == Category::kGradients || category == Category::kCommunication ||
                 program.place(program.allocation(id).event).phase == pb::OPTIMIZER ||
                 program.place(program.allocation(id).event).phase == pb::SETUP) {
        part = Part::kState;
      }
    }
    const Prediction own = run.engine->predict({});
    if (own.time) parts.work = own.time->step / seconds_for_each(own);
    return parts;
  });
}

const Sketcher::Memory& Sketcher::memory_of(const Run& run, const Scenario& scenario) {
  return kept(memories_, std::pair(&run, scenario.batch), [&] {
    Simulator& simulator = run.engine->as_traced()->simulator();
    const std::vector<Part>& parts = parts_of(run).by_storage;
    const SizedRequests sized = simulator.sized_for(scenario, Effort::kEstimate);
    const Program& program = simulator.program();
    const auto most = [&](Part from, Part to) {
      return most_at_once(program, [&](size_t id) {
        // A workspace gives way on a full card.
        const bool counts = parts[id] >= from && parts[id] <= to &&
                            program.storages()[static_cast<StorageId>(id)].is_operand;
        return counts ? sized.sizes.storages[id] : Bytes();
      });
    };
    return Memory{most(Part::kLasting, Part::kLasting), most(Part::kLasting, Part::kState),
                  most(Part::kRest, Part::kRest)};
  });
}

const std::optional<Sketcher::Times>& Sketcher::times_of(const Run& run, const Scenario& scenario) {
  return kept(
      times_, std::tuple(&run, scenario.batch, scenario.gpu), [&]() -> std::optional<Times> {
        Simulator& simulator = run.engine->as_traced()->simulator();
        const std::optional<StepTime> step =
            simulator.time_step(scenario, simulator.sized_for(scenario, Effort::kEstimate), 0).time;
        if (!step) return std::nullopt;
        Times times = {*step};
        const std::vector<double> seconds = simulator.seconds_by_call(scenario);
        for (size_t i = 0; i < seconds.size(); ++i) {
          if (simulator.program().calls()[i].place.phase == pb::OPTIMIZER)
            times.update += seconds[i];
        }
        return times;
      });
}

std::optional<Sketch> Sketcher::from(const Run& run, const Job& job) {
  const pb::Provenance& traced = run.engine->traced();
  const Split own(run.job, traced.world() > 0);
  const Split asked(job);
  const Changes& made = run.job.changes;
  const bool has_more = (made.fuses_loss && !job.changes.fuses_loss) ||
                        (made.checkpoints && !job.changes.checkpoints);
  if (has_more || own.tensor_parts > asked.tensor_parts || own.stages > asked.stages ||
      (is_rough_on(*run.engine, *job.machine.gpu) &&
       traced.device().compute_capability() < job.machine.gpu->card.compute_capability) ||
      (made.micro_batch && own.micro_batch != asked.micro_batch)) {
    return std::nullopt;
  }
  const double ratio = own.micro_batch == 0 ? 1
                                            : static_cast<double>(asked.micro_batch) /
                                                  static_cast<double>(own.micro_batch);
  Job there = {.machine = {.gpu = job.machine.gpu,
                           .link = job.machine.link,
                           .network = job.machine.network}};
  there.sizes.batch = std::llround(static_cast<double>(traced.batch()) * ratio);
  const Scenario scenario = run.engine->scenario_of(there);

  const Memory& memory = memory_of(run, scenario);
  const double state_share = std::min(own.shards() / asked.shards(), 1.0);
  const auto in_flight = [](const Split& one) { return std::min(one.passes / one.stages, 1.0); };
  double rest_share = own.tensor_parts / asked.tensor_parts * in_flight(asked) / in_flight(own);
  // The loss is on the stage that holds least else.
  if (asked.stages > own.stages) rest_share /= 2;
  if (made.fuses_loss != job.changes.fuses_loss || made.checkpoints != job.changes.checkpoints) {
    rest_share = 0;
  }
  constexpr double kHope = 0.9;  // the peaks of the parts need not come together
  const Bytes lasting = memory.lasting.times(state_share);
  Sketch sketch = {
      std::max(memory.state.times(state_share), lasting + memory.rest.times(rest_share))
          .times(kHope),
      lasting};

  const std::optional<Times>& times = times_of(run, scenario);
  const double work =
      parts_of(run).work * ratio * asked.passes / own.passes * asked.replicas / own.replicas;
  if (!times || work == 0) return sketch;
  const StepTime& step = times->step;
  const double stage_share = own.stages / asked.stages;
  const double share = stage_share * own.tensor_parts / asked.tensor_parts;
  // Gradients are exchanged once a step, and parts of layers or of weights in every pass.
  const bool talks_in_passes = (own.tensor_parts > 1 || (own.may_shard && asked.may_shard)) &&
                               asked.replicas >= own.replicas;
  const double kernels = std::max(step.compute + step.memory - times->update, 0.0) +
                         (talks_in_passes ? step.communication : 0);
  // No split of a layer makes its launches fewer.
  const double launches = std::min(step.host, step.step - times->update) * stage_share;
  const double pass =
      std::max(kernels * share, asked.passes > own.passes ? launches * kHope : launches) /
      own.passes;
  sketch.seconds = (pass * (asked.passes + asked.stages - 1) + times->update * state_share) / work;
  return sketch;
}

std::optional<Sketch> Sketcher::sketch_of(const Job& job) {
  const Job program = program_of(job);
  std::optional<Sketch> tightest;
  for (const Run& run : evidence_.runs()) {
    if (!run.engine || program_of(run.job) != program) continue;
    try {
      const std::optional<Sketch> one = from(run, job);
      if (!one) continue;
      const Sketch known = tightest.value_or(*one);
      tightest = {std::max(known.need, one->need), std::max(known.lasting, one->lasting),
                  std::max(known.seconds, one->seconds)};
    } catch (const InputError&) {  // it cannot be scaled to that batch
    }
  }
  return tightest;
}

}  // namespace vramcast
