#pragma once

#include "analyzer/categories.h"
#include "analyzer/memory_history.h"
#include "simulator/simulator.h"

namespace vramcast {

// One scenario of a trace, replayed and taken apart: what every analysis starts from. If the job
// runs out of memory, it is the run on a card with no limit.
struct Analysis {
  Analysis(Simulator& of_trace, const Scenario& asked)
      : simulator(of_trace),
        tree(of_trace.tree()),
        scenario(asked),
        prediction(of_trace.predict(asked)),
        playback(of_trace.play(asked)),
        history(tree, playback),
        flow(tree),
        categories(flow) {}
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  [[nodiscard]] Bytes peak() const { return history.at(history.peak()).allocated; }
  [[nodiscard]] int peak_event() const { return history.at(history.peak()).event; }

  Simulator& simulator;
  const CallTree& tree;
  Scenario scenario;
  Prediction prediction;
  Playback playback;
  MemoryHistory history;
  Dataflow flow;
  Categories categories;
};

}  // namespace vramcast
