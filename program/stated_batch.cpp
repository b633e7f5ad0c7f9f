#include "program/stated_batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "proto/batch_parts.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

// How many samples one call of the model may hold.
enum class Reading { kFirstDimension, kSecondDimension, kListLength };
using Readings = std::map<Reading, std::int64_t>;

// How many samples an operator works on, if it is one that must keep them apart. Otherwise 0.
// `length` is that of the sequences, should they have their batch first.
std::int64_t samples_in(const Program& program, const Call& call, std::int64_t length) {
  const bool is_recurrent = call.is(Trait::kRecurrent);
  const bool is_softmax = call.is(Trait::kSoftmax);
  const bool is_convolution = call.is(Trait::kConvolution);
  const bool is_attention = call.is(Trait::kOfScaledDotProduct);
  if (!is_recurrent && !is_softmax && !is_convolution && !is_attention) return 0;
  const std::vector<TensorUse> given = program.tensors(call.begin->arguments());
  if (given.empty()) return 0;
  if (is_recurrent) {
    // Its state comes last among the tensors of three dimensions, as layers x batch x features.
    const auto state = std::find_if(given.rbegin(), given.rend(), [](const TensorUse& use) {
      return use.tensor->sizes_size() == 3;
    });
    return state == given.rend() ? 0 : state->tensor->sizes(1);
  }
  const auto& sizes = given[0].tensor->sizes();
  // Attention that is written out has scores of batch x heads x length x length.
  if (is_softmax) {
    return sizes.size() == 4 && sizes[2] == length && sizes[3] == length ? sizes[0] : 0;
  }
  return sizes.size() == 4 || (is_convolution && !sizes.empty()) ? sizes[0] : 0;
}

// Whether it is attention's softmax, with batch and heads as one dimension, over this many places.
bool attends_over(const Program& program, const Call& call, std::int64_t length) {
  if (!call.is(Trait::kSoftmax)) return false;
  const std::vector<TensorUse> given = program.tensors(call.begin->arguments());
  if (given.empty()) return false;
  const auto& sizes = given[0].tensor->sizes();
  return sizes.size() == 3 && sizes[1] == length && sizes[2] == length;
}

// Whether an operator's results still have these two sizes first, side by side or as one.
bool keeps_together(const Program& program, const Call& call, std::int64_t first,
                    std::int64_t second) {
  return std::ranges::all_of(program.tensors(*call.results), [&](const TensorUse& use) {
    const auto& sizes = use.tensor->sizes();
    return sizes.empty() || (sizes[0] % first == 0 && sizes[0] / first == second) ||
           (sizes.size() > 1 && sizes[0] == first && sizes[1] == second);
  });
}

class StatedBatch {
 public:
  StatedBatch(const Program& program, const ModelInputs& inputs)
      : program_(program),
        trace_(program.trace()),
        inputs_(inputs),
        calls_(inputs.training_calls()) {
    std::erase_if(calls_, [&](int call) { return readings_of(call).empty(); });
    batch_is_first_ = shows_batch_first();
  }

  [[nodiscard]] std::optional<std::string> mismatch() const {
    if (calls_.empty() || is_packed() || is_given_to_a_module() || is_added_up() ||
        is_multiplied() || is_rearranged()) {
      return std::nullopt;
    }
    return fmt::format(
        "--bs said {}, but the model was given {}{}", trace_.provenance().batch(),
        inputs_.at(calls_.front()).at(0),
        is_passed() ? ". The program does not follow {bs}"
                    : ". It only states the program's batch size, unless the command has {bs}");
  }

 private:
  [[nodiscard]] bool is_passed() const {
    return std::ranges::any_of(trace_.provenance().recipe().command(), [](const std::string& word) {
      return word.find("{bs}") != std::string::npos;
    });
  }

  // The stated size may be that of all ranks together.
  [[nodiscard]] bool is_batch(std::int64_t samples) const {
    const std::int64_t world = trace_.provenance().world();
    return samples == batch_ || (world > 1 && samples == batch_ / world);
  }

  [[nodiscard]] bool starts_with_batch(const TensorUse& use) const {
    return use.tensor->sizes_size() > 0 && is_batch(use.tensor->sizes(0));
  }

  [[nodiscard]] Readings readings_of(int call) const {
    std::vector<TensorUse> given = inputs_.arguments_of(call);
    std::erase_if(given, [](const TensorUse& use) { return use.tensor->sizes().empty(); });
    if (given.empty()) return {};
    const pb::Tensor& first = *given[0].tensor;
    Readings readings = {{Reading::kFirstDimension, first.sizes(0)}};
    // In a matrix of floats the second size is that of the features, and in images the channels.
    const std::string& type = entry(trace_.strings(), first.type());
    const int rank = first.sizes_size();
    if (!batch_is_first_ && (rank == 2 ? type == "Long" || type == "Int" : rank == 3 || rank > 4)) {
      readings[Reading::kSecondDimension] = first.sizes(1);
    }
    // Detectors take a list of images.
    const auto is_image = [](const TensorUse& use) { return use.tensor->sizes_size() == 3; };
    if (rank == 3) {
      readings[Reading::kListLength] = std::ranges::find_if_not(given, is_image) - given.begin();
    }
    return readings;
  }

  // Whether the model's operators rule out that its input has the batch second. One call tells,
  // if its two sizes differ.
  [[nodiscard]] bool shows_batch_first() const {
    for (const int call : calls_) {
      Readings readings = readings_of(call);
      const std::int64_t first = readings[Reading::kFirstDimension];
      const std::int64_t second = readings[Reading::kSecondDimension];
      if (first > 0 && second > 0 && first != second) return shows_batch_first(call, first, second);
    }
    return false;
  }

  [[nodiscard]] bool shows_batch_first(int event, std::int64_t first, std::int64_t second) const {
    const int end = call_at(event).end;
    bool is_shown = false;
    bool looks_up_tokens = false;
    bool is_tokenwise = true;
    for (const Call& call : program_.calls()) {
      if (call.end_event <= event || call.end_event > end) continue;
      const std::int64_t samples = samples_in(program_, call, second);
      if (samples == second || attends_over(program_, call, first)) return false;
      is_shown |= samples == first || attends_over(program_, call, second);
      if (call.place.call != CallId::kNone) continue;
      looks_up_tokens |= call.is(Trait::kEmbeds);
      is_tokenwise = is_tokenwise && keeps_together(program_, call, first, second);
    }
    // A model that takes each token by itself knows no sequences, and so none that come first.
    return is_shown || (looks_up_tokens && is_tokenwise);
  }

  // Samples of different lengths that are laid end to end, as tokens or a graph's nodes, cannot be
  // counted.
  [[nodiscard]] bool is_packed() const {
    std::set<std::int64_t> lengths;
    for (const int call : calls_) {
      const pb::Tensor& first = *inputs_.arguments_of(call)[0].tensor;
      if (first.sizes_size() == 0 || first.sizes_size() > 2) return false;
      lengths.insert(first.sizes(0) == 1 ? *first.sizes().rbegin() : first.sizes(0));
    }
    return lengths.size() > 2;  // an epoch's last batch may be short
  }

  [[nodiscard]] bool is_given_to_a_module() const {
    const auto has_batch = [&](int call) {
      return std::ranges::any_of(readings_of(call), [&](auto one) { return is_batch(one.second); });
    };
    if (std::ranges::any_of(calls_, has_batch)) return true;
    return std::ranges::any_of(program_.declarations(), [&](const Declaration& one) {
      return one.kind == pb::Role::BATCH_INPUT && one.role->batch_dimension() == 0 &&
             one.event >= inputs_.first_event() &&
             program_.place(one.event).phase != pb::VALIDATION;
    });
  }

  // The calls between two updates. Parts that were rounded up can hold a few samples more.
  [[nodiscard]] bool is_added_up(Reading reading) const {
    std::int64_t last = 0;
    std::int64_t samples = 0;
    std::int64_t parts = 0;
    auto call = calls_.begin();
    for (int i = calls_.front(); i < trace_.events_size(); ++i) {
      const pb::Event& event = trace_.events(i);
      std::int64_t passes = event.repeats().steps() == 0 ? event.repeats().passes() : 0;
      if (call != calls_.end() && *call == i) {
        last = std::min(readings_of(*call++)[reading], batch_ + 1);
        passes = 1;
      }
      passes = std::min(passes, batch_ + 1);
      samples = std::min(samples + passes * last, 2 * batch_);
      parts += passes;
      if (event.phase() != pb::OPTIMIZER) continue;
      if (is_batch(samples) ||
          (last < batch_ && samples > batch_ && samples < 2 * batch_ && samples < batch_ + parts)) {
        return true;
      }
      samples = parts = 0;
    }
    return false;
  }

  [[nodiscard]] bool is_added_up() const {
    const auto enters = [&](pb::Phase phase) {
      return program_.start_of(phase) < trace_.events_size();
    };
    // Where updates leave no mark, as compiled ones, any number of passes may make a step.
    const bool hides_updates = enters(pb::BACKWARD) && !enters(pb::OPTIMIZER);
    return std::ranges::any_of(readings_of(calls_.front()), [&](auto one) {
      const auto [reading, samples] = one;
      if (!hides_updates) return is_added_up(reading);
      return samples > 0 && batch_ % samples == 0 && batch_ / samples <= std::ssize(calls_);
    });
  }

  // Views that are joined on the host leave no sign. So a multiple is believed of a program that
  // was told the size.
  [[nodiscard]] bool is_multiplied() const {
    return is_passed() && std::ranges::any_of(calls_, [&](int call) {
             return readings_of(call)[Reading::kFirstDimension] % batch_ == 0;
           });
  }

  // Follows the model's inputs back through the program's own operators, such as `cat`, `flatten`
  // or `transpose`, and its results through their views.
  [[nodiscard]] bool is_rearranged() const {
    std::set<StorageId> related;
    const auto shows_batch = [&](const pb::Operands& operands) {
      const std::vector<TensorUse> uses = program_.tensors(operands);
      for (const TensorUse& use : uses) related.insert(use.storage);
      related.erase(StorageId::kNone);
      return std::ranges::any_of(uses,
                                 [&](const TensorUse& use) { return starts_with_batch(use); });
    };
    for (const int call : calls_) {
      if (shows_batch(*call_at(call).arguments) || shows_batch(*call_at(call).results)) {
        return true;
      }
    }
    const auto is_related = [&](std::uint32_t id) { return related.contains(StorageId{id}); };
    return std::any_of(program_.calls().rbegin(), program_.calls().rend(), [&](const Call& call) {
      return call.place.module == 0 && call.place.call == CallId::kNone &&
             call.end_event >= inputs_.first_event() &&
             std::ranges::any_of(call.results->storages(), is_related) &&
             (shows_batch(call.begin->arguments()) || shows_batch(*call.results));
    });
  }

  [[nodiscard]] const ModuleCall& call_at(int event) const {
    return program_.module_calls(event, event + 1).front();
  }

  const Program& program_;
  const pb::Trace& trace_;
  const ModelInputs& inputs_;
  std::int64_t batch_ = part_of_batch(trace_.provenance());
  std::vector<int> calls_;  // events
  bool batch_is_first_ = false;
};

}  // namespace

std::optional<std::string> batch_mismatch(const Program& program, const ModelInputs& inputs) {
  const pb::Provenance& traced = program.trace().provenance();
  // A single sample may have no dimension for the batch, and a workload has the size it is given.
  if (traced.batch() <= 1 || traced.batch_inferred() || !traced.recipe().workload().empty() ||
      !ran_to_its_end(program.trace().outcome())) {
    return std::nullopt;
  }
  return StatedBatch(program, inputs).mismatch();
}

}  // namespace vramcast
