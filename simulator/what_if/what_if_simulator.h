#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "simulator/simulator.h"
#include "simulator/what_if/change.h"

namespace vramcast {

// A trace under what-ifs, for cards of one compute capability. `traced` must outlive it.
class ChangedSimulator {
 public:
  // Throws InputError if a what-if makes no sense for the trace.
  ChangedSimulator(Simulator& traced, const WhatIfs& asked, const Gpu& gpu, CudnnOracle& oracle);

  Simulator& operator*() const { return own_ ? *own_ : *traced_; }
  Simulator* operator->() const { return &**this; }

 private:
  Simulator* traced_;
  std::unique_ptr<ChangedTrace> changed_;
  std::unique_ptr<Simulator> own_;
};

// A trace under what-ifs. The card decides some of PyTorch's choices, so there is one changed trace
// for each compute capability. Threads can share it.
class WhatIfSimulator {
 public:
  WhatIfSimulator(const pb::Trace& trace, WhatIfs asked, CudnnOracle& oracle)
      : asked_(std::move(asked)), oracle_(oracle), traced_(trace, oracle) {}

  [[nodiscard]] const WhatIfs& asked() const { return asked_; }
  Simulator& as_traced() { return traced_; }

  // Throws InputError if a what-if makes no sense for the trace.
  Simulator& on(const Gpu& gpu);

  // Under other what-ifs, in the place of those asked. It is not kept.
  ChangedSimulator changed(const WhatIfs& what_ifs, const Gpu& gpu) {
    return {traced_, what_ifs, gpu, oracle_};
  }

 private:
  struct Changed {
    std::once_flag made;
    std::optional<ChangedSimulator> simulator;
  };

  WhatIfs asked_;
  CudnnOracle& oracle_;
  Simulator traced_;
  std::mutex mutex_;
  std::map<std::int64_t, Changed> by_capability_;
};

}  // namespace vramcast
