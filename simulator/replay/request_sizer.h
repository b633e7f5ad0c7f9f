#pragma once

#include <memory>
#include <mutex>

#include "simulator/batch/batch_analysis.h"
#include "simulator/catalogue/gpu_catalogue.h"
#include "simulator/replay/replay.h"
#include "simulator/workspaces/cudnn_oracle.h"

namespace vramcast {

// Asking cuDNN takes a tenth of a second, so searches narrow down without it first.
enum class Effort { kEstimate, kAskCudnn };

struct SizedRequests {
  RequestSizes sizes;
  double batch_ratio = 1;
  // The most that an estimated convolution workspace may be short by. Nothing if none is estimated.
  std::optional<Bytes> estimated_workspace;
  bool cudnn_lacks_card = false;
  std::int64_t cudnn_version = 0;  // of the one that was asked, if any was
};

// Sizes a program's requests for a card and a batch size. Threads can share it.
class RequestSizer {
 public:
  RequestSizer(const Program& program, const MemoryProgram& lowered, CudnnOracle& oracle,
               bool has_new_convolutions)
      : program_(program),
        lowered_(lowered),
        oracle_(oracle),
        has_new_convolutions_(has_new_convolutions) {}

  SizedRequests size(const Gpu& gpu, std::int64_t batch, Effort effort);
  SizedRequests as_recorded();

  // Made on first use: a replay at the traced batch size does not need it.
  const BatchAnalysis& batch_analysis();

 private:
  // With no `other_gpu`, for the traced one.
  SizedRequests size(const Gpu* other_gpu, double ratio);
  void size_storages(const Gpu* other_gpu, SizedRequests& sized);
  void size_reductions(const Gpu* other_gpu, SizedRequests& sized);
  std::vector<pb::ConvolutionProblem> size_convolutions(SizedRequests& sized);
  void ask_cudnn(const Gpu& gpu, const std::vector<pb::ConvolutionProblem>& problems, Effort effort,
                 SizedRequests& sized);

  const Program& program_;
  const MemoryProgram& lowered_;
  CudnnOracle& oracle_;
  bool has_new_convolutions_;
  std::once_flag analyzed_;
  std::unique_ptr<BatchAnalysis> batch_analysis_;
};

}  // namespace vramcast
