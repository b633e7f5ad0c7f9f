#pragma once

#include <memory>
#include <mutex>

#include "simulator/batch/batch_analysis.h"
#include "simulator/catalogue/gpu_catalogue.h"
#include "simulator/change_notes.h"
#include "simulator/laws/laws.h"
#include "simulator/replay/connections.h"
#include "simulator/replay/replay.h"
#include "simulator/workspaces/cudnn_oracle.h"

namespace vramcast {

// Asking cuDNN takes a tenth of a second, so searches narrow down without it first.
enum class Effort { kEstimate, kAskCudnn };

struct SizedRequests {
  RequestSizes sizes;
  SizedConnections nccl;
  double batch_ratio = 1;
  std::vector<OtherSize> other_sizes;
  double card_factor = 1;  // by which the activations were scaled, after a run on such a card
  // The most that an estimated convolution workspace may be short by. Nothing if none is estimated.
  std::optional<Bytes> estimated_workspace;
  bool cudnn_lacks_card = false;
  std::int64_t cudnn_version = 0;  // of the one that was asked, if any was
};

// Sizes a program's requests for a card, a batch size and any other sizes. A storage follows its
// measured law where it has one, and BatchAnalysis where not. Threads can share it.
class RequestSizer {
 public:
  RequestSizer(const Program& program, const MemoryProgram& lowered, CudnnOracle& oracle,
               const ChangeNotes& changes)
      : program_(program), lowered_(lowered), oracle_(oracle), changes_(changes) {}

  SizedRequests size(const Gpu& gpu, std::int64_t batch, std::vector<OtherSize> others,
                     Effort effort);
  SizedRequests as_recorded();

  // Made on first use: a replay at the traced batch size does not need it.
  const BatchAnalysis& batch_analysis();
  const std::vector<bool>& activations();

  // Null if the storage follows BatchAnalysis.
  const Law* batch_law(StorageId storage);

 private:
  // With no `other_gpu`, for the traced one.
  void size(const Gpu* other_gpu, SizedRequests& sized);
  double factor_of(StorageId storage, const SizedRequests& sized);
  void scale_ladders(SizedRequests& sized);
  void size_storages(const Gpu* other_gpu, SizedRequests& sized);
  void size_reductions(const Gpu* other_gpu, SizedRequests& sized);
  std::vector<pb::ConvolutionProblem> size_convolutions(SizedRequests& sized);
  void ask_cudnn(const Gpu& gpu, const std::vector<pb::ConvolutionProblem>& problems, Effort effort,
                 SizedRequests& sized);

  const Program& program_;
  const MemoryProgram& lowered_;
  CudnnOracle& oracle_;
  const ChangeNotes& changes_;
  std::optional<int> batch_index_ = size_index(program_.trace(), kBatchName);
  std::once_flag analyzed_, classified_;
  std::vector<bool> activations_;
  std::unique_ptr<BatchAnalysis> batch_analysis_;
};

}  // namespace vramcast
