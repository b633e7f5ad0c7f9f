#pragma once

#include <deque>

#include "simulator/batch/batch_analysis.h"
#include "simulator/timing/sized_call.h"
#include "simulator/timing/step_program.h"

namespace vramcast {

// The size of a job, where that is not as it was traced.
struct JobSize {
  const BatchAnalysis* growth = nullptr;  // null at the traced batch size
  double batch_ratio = 1;
  std::int64_t world = 1;
  std::span<const Bytes> storages;  // as sized for it; none: as `growth` has them
};

// Tells a task's work from the operands of its call.
class WorkReader {
 public:
  WorkReader(const Program& program, JobSize size);

  Work operator()(const Task& task);

 private:
  // It lasts until the next is made.
  SizedCall sized(const Call& call);
  const pb::Tensor& at_batch_size(const TensorUse& use);
  void size_tensors(const pb::Operands& operands, std::vector<SizedTensor>& tensors);
  void cut_to_shards(std::vector<SizedTensor>& tensors);
  [[nodiscard]] double growth_of(StorageId storage) const;
  Work collective_work(const Task& task);

  const Program& program_;
  JobSize size_;
  bool multiplies_in_tf32_;
  std::vector<TensorUse> uses_;
  std::deque<pb::Tensor> scaled_;
  std::vector<SizedTensor> arguments_, results_;
};

}  // namespace vramcast
