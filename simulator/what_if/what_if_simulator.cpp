#include "simulator/what_if/what_if_simulator.h"

namespace vramcast {

ChangedSimulator::ChangedSimulator(Simulator& traced, const WhatIfs& asked, const Gpu& gpu,
                                   CudnnOracle& oracle)
    : traced_(&traced),
      changed_(std::make_unique<ChangedTrace>(apply_what_ifs(traced.tree(), asked, gpu))) {
  auto& [trace, notes] = *changed_;
  if (!trace && notes.notes.empty()) return;
  if (const double gap = traced.replay_gap(); trace && gap != 0) {
    notes.notes.push_back(
        {{DoubtId::kReplayGap, "as recorded, the replay misses PyTorch's own peak",
          ErrorBound::moves_nothing()},
         std::abs(gap)});
  }
  own_ = std::make_unique<Simulator>(trace ? **trace : traced.tree().trace(), oracle, notes);
}

Simulator& WhatIfSimulator::on(const Gpu& gpu) {
  std::unique_lock lock(mutex_);
  Changed& known = by_capability_[gpu.card.compute_capability];
  lock.unlock();
  std::call_once(known.made, [&] { known.simulator.emplace(changed(asked_, gpu)); });
  return *known.simulator.value();
}

}  // namespace vramcast
