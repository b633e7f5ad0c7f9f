#include "engine/engine.h"

#include <algorithm>
#include <cmath>

#include "engine/hindrances.h"
#include "simulator/laws/activations.h"
#include "simulator/step_growth.h"
#include "simulator/traced_gpu.h"
#include "simulator/what_if/change.h"

namespace vramcast {

struct Engine::Rewritten {
  std::once_flag made;
  std::optional<LoadedTrace> trace;
  std::optional<Predictor> predictor;  // nothing if it would be that of the trace itself
};

Engine::Engine(LoadedTrace trace, std::shared_ptr<CudnnOracle> oracle)
    : trace_(std::move(trace)),
      oracle_(std::move(oracle)),
      as_traced_(std::make_shared<Predictor>(*trace_, *oracle_)) {}

LoadedCode Engine::loaded_code_for(const CudaChoice& choice) {
  if (!loaded_code_.contains(choice)) loaded_code_.emplace(choice, loaded_code(*trace_, choice));
  return loaded_code_.at(choice);
}

Scenario Engine::scenario_of(const Job& job) {
  const std::lock_guard lock(mutex_);
  const Machine& machine = job.machine;
  Scenario scenario = {.gpu = machine.gpu,
                       .batch = job.sizes.batch.value_or(traced().batch()),
                       .sizes = job.sizes.by_name,
                       .allocator_settings = machine.allocator_settings,
                       .loaded = loaded_code_for({machine.cuda, machine.loads_eagerly}),
                       .has_display = machine.has_display,
                       .spill = machine.spill,
                       .link = machine.link};
  if (machine.gpu != nullptr) {
    scenario.capacity = machine.gpu->capacity();
  } else {
    const pb::Device& device = traced().device();
    if (!traced_gpu_) traced_gpu_ = gpu_of(device);
    scenario.gpu = &*traced_gpu_;
    scenario.capacity = Bytes(device.capacity_bytes());
    // What a real card lacked includes the code that was loaded.
    const Bytes code = device.is_virtual() ? Bytes() : loaded_code_for({}).bytes;
    scenario.taken =
        std::max(Bytes(device.unavailable_bytes()) - traced_gpu_->context - code, Bytes());
  }
  scenario.capacity = machine.capacity.value_or(scenario.capacity);
  scenario.taken = machine.taken.value_or(scenario.taken);
  if (machine.has_display) scenario.taken += display_memory().usual;
  return scenario;
}

void Engine::rewrite(const Changes& changes, const Gpu& gpu, Rewritten& into) const {
  const Simulator& recorded = as_traced_->simulator();
  ChangedTrace changed;
  try {
    changed = apply_what_ifs(recorded.program(), changes, gpu);
  } catch (const BeyondRewriting& refusal) {
    throw InputError("{}; {}", refusal.what(),
                     why_not_rerun(traced(), summary(), changes, traced().batch())
                         .value_or(std::string(kRetraceRemedy)));
  }
  if (!changed.trace && changed.notes.notes.empty()) return;
  if (const double gap = recorded.replay_gap(); changed.trace && gap != 0) {
    changed.notes.notes.push_back(
        {{DoubtId::kReplayGap, "as recorded, the replay misses PyTorch's own peak",
          ErrorBound::moves_nothing()},
         std::abs(gap)});
  }
  // A rewrite's last steps may differ from each other, since the trace ends there.
  changed.notes.may_leak =
      growth_per_step(recorded.program(), traced_sizes(recorded.program())) > Bytes();
  into.trace = std::move(changed.trace);
  into.predictor.emplace(into.trace ? **into.trace : *trace_, *oracle_, changed.notes)
      .stands_for(traced(), changes);
}

std::shared_ptr<Predictor> Engine::predictor_for(const Changes& changes, const Gpu& gpu) {
  std::shared_ptr<Rewritten> rewritten;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(shared_, [](const Shared& one) { return one.rewritten.expired(); });
    for (const Shared& one : shared_) {
      if (one.compute_capability != gpu.card.compute_capability || one.changes != changes) continue;
      if (!rewritten) rewritten = one.rewritten.lock();
    }
    if (!rewritten) {
      rewritten = std::make_shared<Rewritten>();
      shared_.push_back({changes, gpu.card.compute_capability, rewritten});
    }
  }
  std::call_once(rewritten->made, [&] { rewrite(changes, gpu, *rewritten); });
  return {rewritten, rewritten->predictor ? &*rewritten->predictor : as_traced_.get()};
}

}  // namespace vramcast
