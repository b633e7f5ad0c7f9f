#include "simulator/replay/request_sizer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "proto/trace_summary.h"
#include "simulator/laws/activations.h"
#include "simulator/rules.h"
#include "simulator/workspaces/attention_layout.h"
#include "simulator/workspaces/reduction_scratch.h"

namespace vramcast {
namespace {

// The virtual device of an earlier release put all at the low end of its addresses.
bool has_rising_addresses(const Program& program) {
  constexpr std::uint64_t kLowHalf = std::uint64_t{3} << 44U;
  const std::vector<int>& segments = program.events_of(pb::Event::kSegment);
  return !segments.empty() && std::ranges::all_of(segments, [&](int event) {
    return program.trace().events(event).segment().address() < kLowHalf;
  });
}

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

const std::vector<bool>& RequestSizer::activations() {
  std::call_once(classified_, [&] { activations_ = find_activations(program_); });
  return activations_;
}

// What a what-if has made takes the law of a storage that it is only like, so there the operators
// have the first word, unless the law is steeper than they can tell.
const Law* RequestSizer::batch_law(StorageId storage) {
  if (storage == StorageId::kNone || !batch_index_) return nullptr;
  const pb::Allocate& request =
      program_.trace().events(program_.allocation(storage).event).allocate();
  const Law* law = law_of(program_.trace(), request, batch_index_);
  if (law == nullptr || !request.is_made_up() || !batch_analysis().found_batch()) return law;
  const int degree = batch_analysis().degree(storage);
  return degree > 0 && degree_of(*law) > degree ? law : nullptr;
}

double RequestSizer::factor_of(StorageId storage, const SizedRequests& sized) {
  const pb::Trace& trace = program_.trace();
  double factor =
      sized.card_factor != 1 && activations()[index_of(storage)] ? sized.card_factor : 1;
  if (sized.batch_ratio != 1) {
    const Law* law = batch_law(storage);
    factor *=
        law == nullptr
            ? std::pow(sized.batch_ratio, batch_analysis().degree(storage))
            : factor_at(*law, sized.batch_ratio *
                                  static_cast<double>(
                                      trace.further_runs().sizes(batch_index_.value()).value()));
  }
  for (const OtherSize& size : sized.other_sizes) {
    const pb::Allocate& request = trace.events(program_.allocation(storage).event).allocate();
    if (const Law* law = law_of(trace, request, size.index)) {
      factor *= factor_at(*law, static_cast<double>(size.value));
    } else if (activations()[index_of(storage)]) {
      factor *= size.ratio;
    }
  }
  return factor;
}

SizedRequests RequestSizer::as_recorded() {
  SizedRequests sized;
  size(nullptr, sized);
  for (const pb::ConvolutionProblem& problem : size_convolutions(sized)) {
    if (sized.cudnn_lacks_card) allow_for_estimate(problem, sized);
  }
  if (program_.trace().provenance().device().is_virtual()) {
    sized.sizes.addresses_rise = has_rising_addresses(program_);
    return sized;
  }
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

SizedRequests RequestSizer::size(const Gpu& gpu, std::int64_t batch, std::vector<OtherSize> others,
                                 Effort effort) {
  const pb::Provenance& traced = program_.trace().provenance();
  const bool same_gpu = gpu.id == gpu_label(traced.device());
  if (traced.source() != pb::Provenance::TRACED) return as_recorded();
  const bool same_sizes = batch == traced.batch() && others.empty();
  if (same_gpu && same_sizes && !changes_.has_new_convolutions) return as_recorded();
  SizedRequests sized = {.other_sizes = std::move(others)};
  if (batch != traced.batch()) {
    sized.batch_ratio = static_cast<double>(batch) / static_cast<double>(traced.batch());
  }
  const auto* variant = variant_for(program_.trace(), gpu.card.compute_capability);
  if (variant != nullptr && variant->failure().empty() && !changes_.changes_attention &&
      !changes_.changes_kernels) {
    sized.card_factor = variant->activations();
  }
  size(same_gpu ? nullptr : &gpu, sized);
  ask_cudnn(gpu, size_convolutions(sized), effort, sized);
  scale_ladders(sized);
  return sized;
}

void RequestSizer::size(const Gpu* other_gpu, SizedRequests& sized) {
  size_storages(other_gpu, sized);
  size_reductions(other_gpu, sized);
}

// cuDNN is asked about another batch size, where the operators show it. With any other size, a
// workspace is taken to grow as the convolution's first operand does.
void RequestSizer::scale_ladders(SizedRequests& sized) {
  if (sized.other_sizes.empty() && (sized.batch_ratio == 1 || !batch_index_)) return;
  std::vector<bool> is_done(sized.sizes.ladders.size());
  for (size_t i = 0; i < lowered_.convolutions.size(); ++i) {
    const Call& call = program_.call(lowered_.convolutions[i].call);
    const size_t ladder = sized.sizes.ladder_of[i];
    const auto& operands = call.begin->arguments().storages();
    if (is_done[ladder] || operands.empty() || operands[0] == 0) continue;
    is_done[ladder] = true;
    const bool was_asked = sized.batch_ratio != 1 && batch_analysis().takes_batch(call);
    const SizedRequests rest = {.batch_ratio = was_asked ? 1 : sized.batch_ratio,
                                .other_sizes = sized.other_sizes};
    const double factor = factor_of(StorageId{operands[0]}, rest);
    for (Bytes& workspace : sized.sizes.ladders[ladder]) workspace = workspace.times(factor);
  }
}

void RequestSizer::size_storages(const Gpu* other_gpu, SizedRequests& sized) {
  std::vector<Bytes>& sizes = sized.sizes.storages = {Bytes(1)};
  for (const Allocation& allocation : std::span(program_.allocations()).subspan(1)) {
    const double factor = factor_of(static_cast<StorageId>(sizes.size()), sized);
    sizes.push_back(std::max(allocation.bytes.times(factor), Bytes(1)));
  }
  if (other_gpu != nullptr && other_gpu->card.compute_capability < kAmpere &&
      sized.card_factor == 1) {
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
