#include "analyzer/search/sketch.h"

#include <algorithm>

#include "analyzer/categories.h"
#include "analyzer/search/ways.h"
#include "engine/search/reach.h"
#include "simulator/laws/activations.h"

namespace vramcast {
namespace {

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

bool has_same_switches(const Changes& one, const Changes& other) {
  return one.fuses_loss == other.fuses_loss && one.checkpoints == other.checkpoints;
}

double by_amdahl(double unsplit, double parts) { return unsplit + (1 - unsplit) / parts; }

// A member of a list of modules, as the layers of a pipeline's model are.
bool is_in_layer(const Program& program, int event) {
  return program.describe(event).module.find_first_of("0123456789") != std::string::npos;
}

}  // namespace

Split::Split(const Job& job, bool is_spread)
    : tensor_parts(static_cast<double>(job.changes.tensor_parts.value_or(1))),
      stages(static_cast<double>(job.changes.stages.value_or(1))),
      replicas(is_spread ? static_cast<double>(replicas_of(job.changes)) : 1),
      micro_batch(micro_batch_of(job)),
      passes(job.changes.accumulate ? static_cast<double>(job.changes.parts()) : stages),
      may_shard(job.changes.strategy() >= Parallelism::kFsdp ||
                (!job.changes.parallel && job.recipe.workload.empty())) {
  if (job.changes.micro_batch && job.sizes.batch) {
    passes = static_cast<double>(*job.sizes.batch) / static_cast<double>(micro_batch);
  }
}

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
      } else if (category == Category::kActivations &&
                 is_in_layer(program, program.allocation(id).event)) {
        part = Part::kOfLayer;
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
                  most(Part::kOfLayer, Part::kOfLayer), most(Part::kOfLayer, Part::kRest)};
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

std::optional<Sketcher::Scaled> Sketcher::scaled(const Run& run, const Job& job) {
  const pb::Provenance& traced = run.engine->traced();
  const Split own(run.job, traced.world() > 0);
  const std::int64_t micro_batch = micro_batch_of(job);
  const bool may_need_more =
      is_rough_on(*run.engine, {job.machine.gpu, Bytes(traced.device().capacity_bytes())}) &&
      traced.device().compute_capability() < job.machine.gpu->card.compute_capability;
  const bool has_own_ranks = traced.world() > run.job.changes.gpus();
  if (may_need_more || has_own_ranks ||
      (run.job.changes.micro_batch && own.micro_batch != micro_batch))
    return {};
  const double ratio = own.micro_batch == 0 ? 1
                                            : static_cast<double>(micro_batch) /
                                                  static_cast<double>(own.micro_batch);
  Job there = {.machine = {.gpu = job.machine.gpu,
                           .link = job.machine.link,
                           .network = job.machine.network}};
  there.sizes.batch = std::llround(static_cast<double>(traced.batch()) * ratio);
  try {
    const Scenario scenario = run.engine->scenario_of(there);
    Scaled made = {&run, own, memory_of(run, scenario), times_of(run, scenario),
                   parts_of(run).work * ratio};
    there.sizes.batch.reset();
    if (const auto& whole = times_of(run, run.engine->scenario_of(there)); whole && made.times) {
      made.linear_share = std::min(whole->step.step * ratio / made.times->step.step, 1.0);
    }
    return made;
  } catch (const InputError&) {  // it cannot be scaled to that batch
    return std::nullopt;
  }
}

Sketcher::Unsplit Sketcher::unsplit_in(const std::vector<Scaled>& runs) {
  std::optional<Unsplit> shown;
  for (const Scaled& whole : runs) {
    for (const Scaled& split : runs) {
      const double parts = split.split.tensor_parts;
      if (whole.split.shards() > 1 || parts == 1 || split.split.stages > 1 || !whole.times ||
          !split.times || !has_same_switches(whole.run->job.changes, split.run->job.changes)) {
        continue;
      }
      const auto share = [&](double of_whole, double of_split) {
        return std::clamp((of_split / std::max(of_whole, 1e-12) - 1 / parts) / (1 - 1 / parts), 0.0,
                          1.0);
      };
      // Replicas talk too, and that cannot be told apart.
      const auto pass = [](const Scaled& one) {
        const StepTime& step = one.times->step;
        return (step.compute + step.memory - one.times->update +
                (one.split.replicas == 1 ? step.communication : 0)) /
               one.split.passes;
      };
      const Unsplit own = {share(pass(whole), pass(split)),
                           share(static_cast<double>(whole.memory.rest.count()),
                                 static_cast<double>(split.memory.rest.count()))};
      shown = {std::max(shown.value_or(own).time, own.time),
               std::min(shown.value_or(own).memory, own.memory)};
    }
  }
  return shown.value_or(Unsplit());
}

Sketch Sketcher::from(const Scaled& own, const Job& job, const Unsplit& unsplit) {
  constexpr double kHope = 0.9;  // the peaks of the parts need not come together
  const Split& was = own.split;
  const Split asked(job);
  const auto share_of = [&](double fixed) {
    return by_amdahl(fixed, asked.tensor_parts) / by_amdahl(fixed, was.tensor_parts);
  };
  const double state_share = std::min(was.shards() / asked.shards(), 1.0);
  // The first stage holds a pass for each stage, and not the loss.
  const Bytes rest = asked.stages > was.stages ? own.memory.of_layers : own.memory.rest;
  const double rest_share =
      has_same_switches(own.run->job.changes, job.changes) ? share_of(unsplit.memory * kHope) : 0;
  const Bytes lasting = own.memory.lasting.times(state_share);
  const Bytes need =
      std::max(own.memory.state.times(state_share), lasting + rest.times(rest_share));
  Sketch sketch = {need.times(kHope), lasting};

  const double work = own.work * asked.passes / was.passes * asked.replicas / was.replicas;
  if (!own.times || work == 0) return sketch;
  const auto& [step, update] = *own.times;
  // Gradients are exchanged once a step, and parts of layers or of weights in every pass.
  const bool talks_in_passes =
      was.replicas == 1 ? was.tensor_parts > 1
                        : was.may_shard && asked.may_shard && asked.replicas >= was.replicas;
  const double kernels = std::max(step.compute + step.memory - update, 0.0) +
                         (talks_in_passes ? step.communication : 0);
  // No split of a layer makes its launches fewer.
  const double launches =
      std::min(step.host, step.step - update) * (asked.passes > was.passes ? kHope : 1);
  const double pass =
      std::max(kernels * share_of(unsplit.time), launches) / was.passes * was.stages / asked.stages;
  sketch.seconds = (pass * (asked.passes + asked.stages - 1) + update * state_share) / work;
  if (job.changes.fuses_loss && !own.run->job.changes.fuses_loss) {
    // It spares the traffic of the logits, which is no more than all that memory bounds.
    sketch.seconds *= 1 - step.memory / step.step;
  }
  sketch.if_linear = sketch.seconds * own.linear_share;
  return sketch;
}

std::optional<Sketch> Sketcher::sketch_of(const Job& job) {
  const Job program = program_of(job);
  std::vector<Scaled> runs;
  for (const Run& run : evidence_.runs()) {
    if (!run.engine || program_of(run.job) != program) continue;
    if (const std::optional<Scaled> one = scaled(run, job)) runs.push_back(*one);
  }
  const Unsplit unsplit = unsplit_in(runs);
  const Split asked(job);
  std::optional<Sketch> tightest;
  for (const Scaled& one : runs) {
    const Changes& made = one.run->job.changes;
    if ((made.fuses_loss && !job.changes.fuses_loss) ||
        (made.checkpoints && !job.changes.checkpoints) ||
        one.split.tensor_parts > asked.tensor_parts || one.split.stages > asked.stages) {
      continue;
    }
    const Sketch own = from(one, job, unsplit);
    const Sketch known = tightest.value_or(own);
    tightest = {std::max(known.need, own.need), std::max(known.lasting, own.lasting),
                std::max(known.seconds, own.seconds), std::max(known.if_linear, own.if_linear)};
  }
  return tightest;
}

}  // namespace vramcast
