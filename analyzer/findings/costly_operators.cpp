// Layers, losses and optimizers that make far more than is wanted of them.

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
  std::erase_if(made, [&](StorageId one) { return analysis.flow[one].role.has_value(); });
  const Crowd crowd = largest_crowd(analysis, made);
  if (!matters(analysis, crowd.bytes)) return;
  found.push_back(
      {.id = "foreach-peak",
       .source = made_at(analysis, crowd.storages).source,
       .text = fmt::format("The peak is in the optimizer's step, where `foreach` makes {} of "
                           "temporaries for all parameters at once.",
                           to_string(crowd.bytes)),
       .remedy = "Give the optimizer `fused=True`, or else `foreach=False`.",
       .gravity = Gravity::kCost,
       .keeper = "the optimizer's step",
       .releases = never_made(made)});
}

void find_logits_copies(const Analysis& analysis, FindingList& found) {
  const Program& program = analysis.program;
  const pb::Tensor* logits = nullptr;
  std::vector<StorageId> results;
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kLogSoftmax) || call.results->storages().empty()) continue;
    const TensorUse result = program.first_tensor(*call.results);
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
    if (tensor.shape != nullptr && !tensor.role &&
        analysis.categories.of(storage) != Category::kWeightCasts &&
        std::ranges::count(tensor.shape->sizes(), classes) > 0 &&
        std::abs(element_count(*tensor.shape) - elements) <= elements / 8) {
      copies.push_back(storage);
    }
  }
  std::vector<Release> releases = never_made(copies);
  std::erase_if(copies, [&](StorageId one) { return !is_alive_at_peak(analysis, one); });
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
       .source = loss.innermost,
       .text = fmt::format("The loss has {} tensors the size of its logits, {}, alive "
                           "at the peak: {}.",
                           copies.size(), shape_label(program.trace(), *logits), to_string(bytes)),
       .remedy = "Compute the last layer and the loss in chunks of rows, each under "
                 "`checkpoint`, or use a fused linear cross-entropy.",
       .gravity = Gravity::kCost,
       .kept_at = loss.source,
       .keeper = "autograd, for the call",
       .releases = std::move(releases),
       .is_in_library = loss.is_library,
       .is_hint = loss.is_library});
}

// Of a storage that a layer makes, the share that anything reads; 1 if that is not known.
double share_read(const Analysis& analysis, StorageId storage) {
  Bytes read;
  for (const CallId reader : analysis.flow.readers(storage)) {
    const Call& call = analysis.program.call(reader);
    const bool picks = call.is(Trait::kPicks);
    for (const TensorUse& use :
         analysis.program.tensors(picks ? *call.results : call.begin->arguments())) {
      if (picks || use.storage == storage) {
        read += Bytes(element_count(*use.tensor)).times(use.tensor->element_bytes());
      }
    }
  }
  return read == Bytes()
             ? 1
             : static_cast<double>(read.count()) /
                   static_cast<double>(analysis.program.allocation(storage).bytes.count());
}

// What a layer or a softmax makes, where one row or one class of it is wanted.
void find_unread_results(const Analysis& analysis, Trait maker, const char* remedy,
                         FindingList& found) {
  constexpr double kLittle = 0.25;
  Finding finding = {.id = "mostly-unread", .remedy = remedy, .keeper = "the call"};
  std::vector<StorageId> storages;
  for (const StorageId storage : analysis.flow.storages()) {
    const StorageFacts& tensor = analysis.flow[storage];
    if (!matters(analysis, analysis.history.bytes_of(storage)) || tensor.role ||
        tensor.saved_until != 0 ||
        !(analysis.program.call(analysis.flow.maker(storage)).is(maker) ||
          analysis.program.call(analysis.program.producer(storage)).is(maker))) {
      continue;
    }
    const double share = share_read(analysis, storage);
    if (share > kLittle) continue;
    storages.push_back(storage);
    finding.releases.push_back({storage, 0, share});
  }
  if (storages.empty()) return;
  const MadeAt line = made_at(analysis, storages);
  const StorageId largest = largest_of(analysis, storages);
  finding.source = line.innermost;
  finding.kept_at = line.source;
  finding.is_in_library = line.is_library;
  finding.text = fmt::format("{} makes {}, of which only a small part is read.",
                             analysis.program.call(analysis.flow.maker(largest)).op->name(),
                             shape_of(analysis, largest));
  found.push_back(std::move(finding));
}

}  // namespace

void check_operators(const Analysis& analysis, FindingList& found) {
  find_foreach_peak(analysis, found);
  find_logits_copies(analysis, found);
  find_unread_results(
      analysis, Trait::kLinearLayer,
      "Slice its input, not its result. Transformers' models take `logits_to_keep`.", found);
  find_unread_results(
      analysis, Trait::kLogSoftmax,
      "Pick from the logits first, and subtract their `logsumexp`, a few rows at a time.", found);
}

}  // namespace vramcast
