#pragma once

// Bounds on a job's memory and time, by arithmetic on runs of the same program.
//
// They spare the search the replays and the runs of jobs that cannot fit, or cannot win. So they
// err on the hopeful side, and are never shown as a result.
//
// A run's memory is taken apart into the model's state, which shrinks with every way of sharding
// it, and the rest, which follows the micro-batch. Its time is taken apart into passes and the
// update. Only runs that are split no further than the job are used, so what their own splitting
// cost is carried over, and each such run tightens the bounds. More stages cost only their bubble.
// Tensor parallelism follows Amdahl's law, in time and in memory: what it does not split is taken
// to be nothing, until one run has shown it. A switch that a run lacks is taken to leave only the
// state.

#include <map>
#include <mutex>

#include "engine/search/evidence.h"

namespace vramcast {

struct Sketch {
  Bytes need;            // in tensors
  Bytes lasting;         // of that, the weights and the optimizer's state
  double seconds = 0;    // as seconds_for_each(); 0 if nothing is known
  double if_linear = 0;  // the same, if a smaller batch than a run's costs just its share
};

// How a job shares out its model and its batch.
struct Split {
  explicit Split(const Job& job, bool is_spread = true);

  [[nodiscard]] double shards() const { return tensor_parts * stages * (may_shard ? replicas : 1); }

  double tensor_parts, stages, replicas;
  std::int64_t micro_batch;
  double passes;
  bool may_shard;  // a command's own strategy may
};

// Threads can share it.
class Sketcher {
 public:
  explicit Sketcher(const Evidence& evidence) : evidence_(evidence) {}

  // Nothing if no run is of that program.
  std::optional<Sketch> sketch_of(const Job& job);

 private:
  enum class Part : std::uint8_t { kLasting, kState, kOfLayer, kRest };
  struct Parts {
    std::vector<Part> by_storage;
    double work = 0;  // of its step, as seconds_for_each() counts it
  };
  struct Memory {
    Bytes lasting, state, of_layers, rest;
  };
  struct Times {
    StepTime step;
    double update = 0;
  };

  // A run, at a job's micro-batch and on its card.
  struct Scaled {
    const Run* run;
    Split split;
    Memory memory;
    std::optional<Times> times;
    double work;
    double linear_share = 1;  // of its time, if that fell as the batch does
  };
  // The shares of a pass that tensor parallelism leaves as they are.
  struct Unsplit {
    double time = 0, memory = 0;
  };

  std::optional<Scaled> scaled(const Run& run, const Job& job);
  static Unsplit unsplit_in(const std::vector<Scaled>& runs);
  static Sketch from(const Scaled& own, const Job& job, const Unsplit& unsplit);
  template <typename Key, typename Value, typename Make>
  const Value& kept(std::map<Key, Value>& known, const Key& key, Make make);
  const Parts& parts_of(const Run& run);
  const Memory& memory_of(const Run& run, const Scenario& scenario);
  const std::optional<Times>& times_of(const Run& run, const Scenario& scenario);

  const Evidence& evidence_;
  std::mutex mutex_;
  std::map<const Run*, Parts> parts_;
  std::map<std::pair<const Run*, std::int64_t>, Memory> memories_;
  std::map<std::tuple<const Run*, std::int64_t, const Gpu*>, std::optional<Times>> times_;
};

}  // namespace vramcast
