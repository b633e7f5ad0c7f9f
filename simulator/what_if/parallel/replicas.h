#pragma once

// One old event becomes an event of each of DataParallel's replicas, or else of the program around
// them. So an old storage has a copy for each replica and one for the program, any of which may be
// missing. Crossing from one side to the other scatters or gathers it.
//
// The trace's batch is one replica's. What the program makes from it is as many times as large as
// there are replicas, but keeps its shape, by which another batch size is worked out later.

#include <map>

#include "simulator/batch/batch_analysis.h"
#include "simulator/what_if/parallel/reduced_gradients.h"

namespace vramcast {

class Replicas {
 public:
  Replicas(const Program& program, TraceRewriter& out, std::int32_t devices);

  void copy_outside(int event);
  void copy_inside(int first, int last);

  // The model's results, which each replica then drops unless autograd has saved them.
  void gather_results(const ModuleCall& call);

  // Takes a replica's copy out of the old storage's keeping.
  NewStorage take(std::int32_t device, StorageId old);

  // As ReducedGradients::store().
  void store(NewStorage buffer, std::span<const Arrival* const> arrivals);

 private:
  using Copies = std::vector<NewStorage>;  // by old storage

  [[nodiscard]] std::vector<TensorUse> tensors_of(const pb::Event& event) const;
  void copy_for(std::int32_t device, int event);
  void copy_with(const Copies& own, const Copies& fallback, int event);
  void free_outside(StorageId old);
  void scatter(std::int32_t device, const TensorUse& use);
  void gather(const TensorUse& use, Bytes bytes);
  NewStorage transfer(const TensorUse& use, NewStorage from, Bytes bytes, std::int32_t device);

  const Program& program_;
  TraceRewriter& out_;
  BatchAnalysis batch_;
  ReducedGradients reduced_;
  Copies outside_;
  std::vector<Copies> inside_;  // by device
  std::vector<bool> is_fixed_;  // by old storage: it is neither scattered, gathered nor enlarged
  std::map<std::pair<std::int32_t, std::uint32_t>, std::uint32_t>
      threads_;  // by device and old one
};

}  // namespace vramcast
