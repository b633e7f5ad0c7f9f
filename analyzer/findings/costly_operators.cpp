// Operators that take far more than what they return.

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/findings/checks.h"

namespace vramcast {
namespace {

// The tensors that the calls which pass a test make, themselves or in the calls within them.
template <typename Test>
std::vector<StorageId> made_in_calls(const Analysis& analysis, Test test) {
  std::vector<StorageId> made;
  size_t done = 0;
  for (size_t id = 1; id < analysis.program.calls().size(); ++id) {
    if (!test(analysis.program.calls()[id])) continue;
    const auto [first, end] = analysis.flow.calls().made_in(static_cast<CallId>(id));
    for (size_t storage = std::max(first, done); storage < end; ++storage) {
      const auto one = static_cast<StorageId>(storage);
      if (analysis.flow[one].shape != nullptr) made.push_back(one);
    }
    done = std::max(done, end);
  }
  return made;
}

bool is_alive_at_peak(const Analysis& analysis, StorageId storage) {
  const StorageFacts& tensor = analysis.flow[storage];
  return tensor.born <= analysis.peak_event() && analysis.peak_event() < tensor.freed;
}

void find_foreach_peak(const Analysis& analysis, FindingList& found) {
  if (analysis.program.place(analysis.peak_event()).phase != pb::OPTIMIZER) return;
  std::vector<StorageId> made =
      made_in_calls(analysis, [](const Call& call) { return call.is(Trait::kForeach); });
  std::erase_if(made, [&](StorageId one) {
    return analysis.flow[one].role || !is_alive_at_peak(analysis, one);
  });
  const Bytes bytes = total_of(analysis, made);
  if (!matters(analysis, bytes)) return;
  found.push_back({"foreach-peak", bytes,
                   analysis.program.describe(analysis.flow[made.front()].born).source,
                   fmt::format("The peak is in the optimizer's step, where `foreach` makes {} of "
                               "temporaries for all parameters at once.",
                               to_string(bytes)),
                   "Give the optimizer `fused=True`, or else `foreach=False`."});
}

void find_logits_copies(const Analysis& analysis, FindingList& found) {
  const Program& program = analysis.program;
  const pb::Tensor* logits = nullptr;
  std::vector<StorageId> results;
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kLogSoftmax) || call.results->storages().empty()) continue;
    const TensorUse result = program.tensors(*call.results)[0];
    if (logits != nullptr && element_count(*result.tensor) <= element_count(*logits)) continue;
    logits = result.tensor;
    results = {result.storage};
  }
  if (logits == nullptr || logits->sizes_size() < 2) return;
  const std::int64_t elements = element_count(*logits);
  const std::int64_t classes = logits->sizes(1);
  std::vector<StorageId> copies;
  for (const StorageId storage : analysis.flow.storages()) {
    const StorageFacts& tensor = analysis.flow[storage];
    // A language model's are shifted by a token.
    if (tensor.shape != nullptr && !tensor.role && is_alive_at_peak(analysis, storage) &&
        analysis.categories.of(storage) != Category::kWeightCasts &&
        std::ranges::count(tensor.shape->sizes(), classes) > 0 &&
        std::abs(element_count(*tensor.shape) - elements) <= elements / 8) {
      copies.push_back(storage);
    }
  }
  // Any cross-entropy has three: the log-probabilities, and a gradient on either side of them.
  constexpr size_t kUsual = 3;
  const Bytes bytes = total_of(analysis, copies);
  const Bytes least = analysis.peak().times(copies.size() > kUsual ? 0.25 : 0.5);
  if (copies.size() < kUsual || bytes < least || !matters(analysis, bytes) ||
      results[0] == StorageId::kNone) {
    return;
  }
  const MadeAt loss = made_at(analysis, results);
  found.push_back(
      {.id = "logits-copies",
       .bytes = bytes,
       .source = loss.innermost,
       .text = fmt::format("The loss has {} tensors the size of its logits, {}, alive "
                           "at the peak: {}.",
                           copies.size(), shape_label(program.trace(), *logits), to_string(bytes)),
       .remedy = "Compute the last layer and the loss in chunks of rows, each under "
                 "`checkpoint`, or use a fused linear cross-entropy.",
       .is_hint = loss.is_library});
}

std::string why_math(const Analysis& analysis, const Call& call) {
  const std::vector<TensorUse> given = analysis.program.tensors(call.begin->arguments());
  const auto has_heads = [&](size_t i) {
    return i < given.size() && given[i].tensor->sizes_size() == 4;
  };
  if (!has_heads(0) || !has_heads(1)) {
    return "Give it four dimensions: batch, head, position and feature. No fused kernel takes "
           "fewer or more.";
  }
  const pb::Tensor& query = *given[0].tensor;
  const std::string& type = entry(analysis.program.trace().strings(), query.type());
  if (type == "Double") return "Use float32 or half precision: no fused kernel takes float64.";
  if (type == "BFloat16" && analysis.scenario.gpu->card.compute_capability < kAmpere) {
    return "Use fp16: no fused kernel takes bf16 before Ampere.";
  }
  if (query.sizes(1) != given[1].tensor->sizes(1)) {
    return "Repeat the keys' and values' heads with `repeat_interleave`, and drop `enable_gqa`: "
           "no fused kernel takes it here.";
  }
  return "Give it a head size that divides by 8 and a contiguous last dimension, and do not choose "
         "`sdpa_kernel(MATH)`.";
}

void find_math_attention(const Analysis& analysis, FindingList& found) {
  const auto is_math = [](const Call& call) { return call.is(Trait::kMathAttention); };
  const Crowd crowd = largest_crowd(analysis, made_in_calls(analysis, is_math));
  if (!matters(analysis, crowd.bytes)) return;
  const StorageId scores = largest_of(analysis, crowd.storages);
  const auto made_scores = [&](const Call& call) {
    return is_math(call) && call.end_event > analysis.flow[scores].born;
  };
  found.push_back(
      {"math-attention", crowd.bytes, analysis.program.describe(analysis.flow[scores].born).source,
       fmt::format("Attention runs on the math backend, which writes out its scores, "
                   "{}. That is quadratic in the length.",
                   shape_of(analysis, scores)),
       why_math(analysis, *std::ranges::find_if(analysis.program.calls(), made_scores))});
}

void find_written_broadcasts(const Analysis& analysis, FindingList& found) {
  const Program& program = analysis.program;
  const auto casts_broadcast = [&](const Call& call) {
    if (!call.is(Trait::kConverts) || call.place.phase == pb::BACKWARD) return false;
    const std::vector<TensorUse> source = program.tensors(call.begin->arguments());
    if (source.empty() || source[0].storage == StorageId::kNone) return false;
    const pb::Tensor& view = *source[0].tensor;
    return Bytes(element_count(view)).times(view.element_bytes()) >
           program.allocation(source[0].storage).bytes.times(2);
  };
  const Crowd crowd = largest_crowd(analysis, made_in_calls(analysis, casts_broadcast));
  if (!matters(analysis, crowd.bytes)) return;
  const StorageId copy = largest_of(analysis, crowd.storages);
  const bool is_autocast = program.call(analysis.flow.maker(copy)).begin->autocast_type() != 0;
  found.push_back({"cast-broadcast", crowd.bytes, program.describe(analysis.flow[copy].born).source,
                   fmt::format("{} writes out an expanded tensor in full, as {}: {}.{}",
                               is_autocast ? "Autocast" : "A cast", shape_of(analysis, copy),
                               to_string(crowd.bytes), is_autocast ? " AMP makes this worse." : ""),
                   "Cast before `expand`, not after."});
}

}  // namespace

void check_operators(const Analysis& analysis, FindingList& found) {
  find_foreach_peak(analysis, found);
  find_logits_copies(analysis, found);
  find_math_attention(analysis, found);
  find_written_broadcasts(analysis, found);
}

}  // namespace vramcast
