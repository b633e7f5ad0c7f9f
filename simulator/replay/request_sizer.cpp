#include "simulator/replay/request_sizer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "proto/trace_summary.h"
#include "simulator/rules.h"
#include "simulator/workspaces/attention_layout.h"
#include "simulator/workspaces/reduction_scratch.h"

namespace vramcast {
namespace {

// Most workspaces hold a copy of the operands in another layout, so this is their usual limit.
void allow_for_estimate(const pb::ConvolutionProblem& problem, SizedRequests& sized) {
  Bytes total;
  for (const auto* operand : {&problem.input(), &problem.filter(), &problem.output()}) {
    Bytes bytes(sizeof(float));
    for (const std::int64_t size : operand->sizes()) bytes = bytes.times(static_cast<double>(size));
    total += bytes;
  }
  sized.estimated_workspace = std::max(sized.estimated_workspace.value_or(Bytes()), total);
}

// A plan can fail to build after the heuristic has listed it, so the one that was taken goes first,
// unless it was only taken for want of memory.
std::vector<Bytes> recorded_ladder(const pb::Workspaces& recorded, std::optional<Bytes> taken) {
  std::vector<Bytes> ladder(recorded.bytes().begin(), recorded.bytes().end());
  if (!taken) return ladder;
  const auto rung = std::ranges::find(ladder, *taken);
  if (rung == ladder.end()) {
    ladder.insert(ladder.begin(), *taken);
  } else {
    ladder.erase(ladder.begin(), rung);
  }
  return ladder;
}

}  // namespace

const BatchAnalysis& RequestSizer::batch_analysis() {
  std::call_once(analyzed_, [&] { batch_analysis_ = std::make_unique<BatchAnalysis>(program_); });
  return *batch_analysis_;
}

SizedRequests RequestSizer::as_recorded() {
  SizedRequests sized = size(nullptr, 1);
  for (const pb::ConvolutionProblem& problem : size_convolutions(sized)) {
    if (sized.cudnn_lacks_card) allow_for_estimate(problem, sized);
  }
  if (program_.trace().provenance().device().is_virtual()) return sized;
  sized.sizes.segment_addresses.resize(lowered_.devices);
  for (const int i : program_.events_of(pb::Event::kSegment)) {
    const pb::Event& event = program_.trace().events(i);
    const auto device = static_cast<size_t>(event.segment().device());
    if (event.segment().bytes() <= 0 || device >= lowered_.devices) continue;
    sized.sizes.segment_addresses[device].push_back(
        static_cast<std::int64_t>(event.segment().address()));
  }
  return sized;
}

SizedRequests RequestSizer::size(const Gpu& gpu, std::int64_t batch, Effort effort) {
  const pb::Provenance& traced = program_.trace().provenance();
  const bool same_gpu = gpu.id == gpu_label(traced.device());
  if (traced.source() != pb::Provenance::TRACED) return as_recorded();
  if (same_gpu && batch == traced.batch() && !has_new_convolutions_) return as_recorded();
  const double ratio = batch == traced.batch()
                           ? 1
                           : static_cast<double>(batch) / static_cast<double>(traced.batch());
  SizedRequests sized = size(same_gpu ? nullptr : &gpu, ratio);
  ask_cudnn(gpu, size_convolutions(sized), effort, sized);
  return sized;
}

SizedRequests RequestSizer::size(const Gpu* other_gpu, double ratio) {
  SizedRequests sized = {.batch_ratio = ratio};
  size_storages(other_gpu, sized);
  size_reductions(other_gpu, sized);
  return sized;
}

void RequestSizer::size_storages(const Gpu* other_gpu, SizedRequests& sized) {
  std::vector<Bytes>& sizes = sized.sizes.storages;
  for (const Allocation& allocation : program_.allocations()) {
    const auto storage = static_cast<StorageId>(sizes.size());
    const int degree = sized.batch_ratio == 1 ? 0 : batch_analysis().degree(storage);
    sizes.push_back(
        std::max(allocation.bytes.times(std::pow(sized.batch_ratio, degree)), Bytes(1)));
  }
  if (other_gpu != nullptr && other_gpu->card.compute_capability < kAmpere) {
    for (const StorageId output : outputs_copied_from_efficient_attention(program_)) {
      sizes[index_of(output)] = sizes[index_of(output)].times(2);
    }
  }
  const bool is_configured =
      program_.trace().provenance().settings().contains("CUBLAS_WORKSPACE_CONFIG");
  for (const StorageId storage : lowered_.cublas_workspaces) {
    Bytes& bytes = sizes[index_of(storage)] = program_.allocation(storage).bytes;
    const bool is_default =
        bytes == rules().cublas_workspace || bytes == rules().large_cublas_workspace;
    if (other_gpu == nullptr || is_configured || !is_default) continue;
    const bool large = other_gpu->card.compute_capability >= rules().large_cublas_from;
    bytes = large ? rules().large_cublas_workspace : rules().cublas_workspace;
  }
}

void RequestSizer::size_reductions(const Gpu* other_gpu, SizedRequests& sized) {
  const pb::Device& traced = program_.trace().provenance().device();
  const ThreadCapacity card =
      other_gpu == nullptr
          ? ThreadCapacity{traced.multiprocessors(), traced.threads_per_multiprocessor()}
          : ThreadCapacity{other_gpu->card.multiprocessors,
                           other_gpu->card.threads_per_multiprocessor};
  for (const CallId call : lowered_.reductions) {
    const Reduction reduction = reduction_of(program_, program_.call(call));
    const pb::Tensor input =
        sized.batch_ratio == 1 ? *reduction.input.tensor
                               : batch_analysis().axes().scaled(reduction.input, sized.batch_ratio);
    sized.sizes.reductions.push_back(
        reduction_scratch(input, reduction.reduced, reduction.accumulator_bytes, card));
  }
}

// Fills in the trace's own ladders, scaled, and returns the problem of each.
std::vector<pb::ConvolutionProblem> RequestSizer::size_convolutions(SizedRequests& sized) {
  const bool was_enforced = program_.trace().provenance().device().enforced();
  std::map<std::tuple<std::uint32_t, bool, std::uint32_t>, size_t> known;
  std::vector<pb::ConvolutionProblem> problems;
  for (const ConvolutionUse& use : lowered_.convolutions) {
    const bool scales =
        sized.batch_ratio != 1 && batch_analysis().takes_batch(program_.call(use.call));
    const auto [ladder, is_new] =
        known.try_emplace({use.convolution, scales, use.thread}, known.size());
    sized.sizes.ladder_of.push_back(ladder->second);
    if (!is_new) continue;

    const pb::Convolution& recorded = entry(program_.trace().convolutions(), use.convolution);
    std::vector<Bytes>& workspaces = sized.sizes.ladders.emplace_back(recorded_ladder(
        recorded.workspaces(), !was_enforced || recorded.workspaces().bytes().empty()
                                   ? std::optional(use.taken)
                                   : std::nullopt));
    sized.cudnn_lacks_card |= recorded.workspaces().estimated();
    pb::ConvolutionProblem& problem = problems.emplace_back(recorded.problem());
    if (!scales) continue;
    for (Bytes& workspace : workspaces) workspace = workspace.times(sized.batch_ratio);
    for (auto* operand : {problem.mutable_input(), problem.mutable_output()}) {
      operand->set_sizes(0, scaled_count(operand->sizes(0), sized.batch_ratio));
    }
  }
  return problems;
}

void RequestSizer::ask_cudnn(const Gpu& gpu, const std::vector<pb::ConvolutionProblem>& problems,
                             Effort effort, SizedRequests& sized) {
  if (problems.empty() || effort == Effort::kEstimate) return;
  pb::WorkspaceQuestion question;
  question.set_card(encode_card(gpu.card));
  question.mutable_problems()->Add(problems.begin(), problems.end());
  const std::optional<pb::WorkspaceAnswer> answer = oracle_.ask(question);
  sized.cudnn_version = answer ? answer->cudnn_version() : 0;
  sized.cudnn_lacks_card = false;
  for (size_t i = 0; i < problems.size(); ++i) {
    const pb::Workspaces& asked =
        answer ? answer->workspaces(static_cast<int>(i)) : pb::Workspaces::default_instance();
    if (!asked.bytes().empty()) sized.sizes.ladders[i] = recorded_ladder(asked, std::nullopt);
    sized.cudnn_lacks_card |= asked.estimated();
    if (asked.bytes().empty() || asked.estimated()) allow_for_estimate(problems[i], sized);
  }
}

}  // namespace vramcast
