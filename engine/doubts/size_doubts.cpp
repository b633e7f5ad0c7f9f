#include "engine/doubts/size_doubts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "job/recipe.h"
#include "program/storages.h"
#include "simulator/laws/activations.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

class SizeDoubts {
 public:
  SizeDoubts(Simulator& simulator, const SizedRequests& sized, Bytes used, std::vector<Doubt>& list)
      : simulator_(simulator), sized_(sized), used_(used), list_(list) {}

  void about_batch() {
    const bool is_measured = simulator_.has_batch_laws();
    double error = is_measured ? rules().measured_batch_error : rules().other_batch_error;
    if (traced_ == 1) error = rules().batch_of_one_error;
    list_.push_back(
        {DoubtId::kBatch,
         fmt::format("scaled from the trace at batch {}{}{}", traced_,
                     is_measured ? ", by measured laws" : "",
                     traced_ == 1 ? ", where a batch is hard to tell from a broadcast" : ""),
         ErrorBound::either_way(used_.times(error))});
    if (simulator_.traced().batch_inferred()) {
      list_.push_back(
          {DoubtId::kBatchInferred,
           fmt::format("the batch size, {}, was taken from the model's first input", traced_),
           ErrorBound::moves_nothing()});
    }
    about_guessed_growth(used_.times(std::max(error, rules().other_batch_error) / 2));
    if (!is_measured) return;
    about_piles();
    about_misses("the batch size", [&](StorageId id) {
      const Law* law = simulator_.sizer().batch_law(id);
      // Sizes that the data decides are never the same twice, though the operators show their law.
      const bool is_confirmed =
          law == nullptr || (degree_of(*law) == growth().degree(id) && simulator_.inputs().vary());
      return is_confirmed ? 0 : law->error();
    });
  }

  void about(const OtherSize& size) {
    const pb::Trace& trace = program_.trace();
    const std::int64_t traced = trace.further_runs().sizes(size.index).value();
    ErrorBound bound = ErrorBound::either_way(used_.times(rules().measured_size_error));
    std::string text =
        fmt::format("scaled from the trace at {}={}, by measured laws", size.name, traced);
    const bool has_other_kernel = simulator_.changes().changes_attention ||
                                  sized_.card_factor > 1 + rules().other_architecture_error;
    if (has_other_kernel) {
      text += ", which are not those of this card's attention";
      bound = size.ratio > 1 ? ErrorBound::unknown()
                             : ErrorBound(bound.more, used_.times(1 - size.ratio));
    }
    const auto is_below = [&](std::int64_t measured) { return measured < size.value; };
    if (size.ratio > 1 &&
        std::ranges::all_of(trace.further_runs().sizes(size.index).others(), is_below) &&
        !moves_anything(size)) {
      text = fmt::format(
          "{} changed next to nothing in the runs that measured it, and a larger one may",
          size.name);
      bound = ErrorBound::unknown();
    }
    list_.push_back({DoubtId::kScale, text, bound});
    about_misses(size.name, [&](StorageId id) {
      const auto& request = trace.events(program_.allocation(id).event).allocate();
      if (const Law* law = law_of(trace, request, size.index)) return law->error();
      // It was taken to be linear, and may be constant or quadratic.
      const bool is_activation = simulator_.sizer().activations()[index_of(id)];
      return is_activation ? std::max(size.ratio, 1 / size.ratio) - 1 : 0;
    });
  }

 private:
  const BatchAnalysis& growth() { return simulator_.batch_analysis(); }

  // Its activations may be padded to a block that is larger than all the measured values.
  [[nodiscard]] bool moves_anything(const OtherSize& size) const {
    const pb::Trace& trace = program_.trace();
    const std::vector<Bytes> traced = traced_sizes(program_);
    const auto activations = [&](bool only_moving) {
      return most_at_once(program_, [&](size_t id) {
        const auto& request = trace.events(program_.allocations()[id].event).allocate();
        const Law* law = law_of(trace, request, size.index);
        const bool moves = law == nullptr || degree_of(*law) > 0;
        return simulator_.sizer().activations()[id] && (moves || !only_moving) ? traced[id]
                                                                               : Bytes();
      });
    };
    return activations(true) > activations(false).times(rules().measured_size_error);
  }

  // A pile is replayed with its traced number of pieces. Larger ones split other blocks, and may
  // keep a segment from being used again.
  void about_piles() {
    constexpr Bytes kSmallRequest = mebibytes(1);  // these have segments of their own
    for (const StorageId id : program_.storages().ids()) {
      const Law* law = simulator_.sizer().batch_law(id);
      if (law == nullptr || !law->is_of_total() ||
          program_.allocation(id).bytes.times(sized_.batch_ratio) <= kSmallRequest) {
        continue;
      }
      const Bytes largest = largest_chosen(sized_.sizes.storages, simulator_.sizer().activations());
      list_.push_back({DoubtId::kFragmentation,
                       "what piles up comes in other pieces at this batch size, which may strand "
                       "one more block",
                       ErrorBound::up_to(largest)});
      return;
    }
  }

  template <typename Share>
  void about_misses(std::string_view name, Share share) {
    const Bytes missed = most_at_once(program_, [&](size_t id) {
      return sized_.sizes.storages[id].times(share(static_cast<StorageId>(id)));
    });
    if (missed <= used_.times(rules().measured_batch_error)) return;
    list_.push_back({DoubtId::kLaws, fmt::format("some storages follow no exact law in {}", name),
                     ErrorBound::either_way(missed)});
  }

  // The highest power of the batch that a storage's shape leaves possible.
  int highest_degree(StorageId id) {
    const int degree = growth().degree(id);
    const pb::Tensor* shape = program_.storages()[id].shape;
    const int guessed = growth().is_guess(id) ? std::max(degree, 1) : degree;
    if (shape == nullptr || traced_ < 3 || !is_command_ ||
        !simulator_.sizer().activations()[index_of(id)]) {
      return guessed;
    }
    const auto has = [&](std::int64_t size) { return std::ranges::count(shape->sizes(), size); };
    if (degree == 2) return static_cast<int>(std::max<std::int64_t>(has(traced_), 2));
    if (degree == 1 && !growth().is_guess(id)) return 1;
    const std::int64_t pairs = traced_ * (traced_ - 1);
    if (has(pairs) + has(pairs / 2) + has(pairs + traced_) > 0) return 2;
    const bool has_multiple = shape->sizes_size() > 0 && shape->sizes(0) % traced_ == 0;
    return std::max(guessed, has_multiple ? 1 : 0);
  }

  // Less than `least` is lost in the error of scaling, which was measured with such guesses in it.
  void about_guessed_growth(Bytes least) {
    const auto difference = [&](bool is_more) {
      return most_at_once(program_, [&](size_t index) {
        const auto id = static_cast<StorageId>(index);
        if (simulator_.sizer().batch_law(id) != nullptr ||
            simulator_.lowered().cublas_workspaces.contains(id) || is_workspace(id)) {
          return Bytes();
        }
        const int degree = growth().degree(id);
        const int other = (sized_.batch_ratio > 1) == is_more ? highest_degree(id)
                          : growth().is_guess(id)             ? 0
                                                              : degree;
        return sized_.sizes.storages[index].times(
            std::abs(std::pow(sized_.batch_ratio, other - degree) - 1));
      });
    };
    const ErrorBound bound(difference(true), difference(false));
    if (bound.more.value() + bound.less <= least + least) return;
    Doubt& doubt = list_.emplace_back(
        Doubt{DoubtId::kBatchGuesses, "how a part of the trace follows the batch size is a guess",
              bound});
    if (is_command_ && !takes_batch(simulator_.traced().recipe())) {
      doubt.own_remedy =
          "with {bs} in the command, as in `trace run --bs 32 -- python train.py -b {bs}`, it is "
          "measured";
    }
  }

  // Of a convolution or a reduction, which are sized by rules of their own.
  [[nodiscard]] bool is_workspace(StorageId id) const {
    const Call& call = program_.call(program_.producer(id));
    return !program_.storages()[id].is_operand &&
           (call.is(Trait::kOfConvolution) || call.is(Trait::kSums));
  }

  Simulator& simulator_;
  const SizedRequests& sized_;
  Bytes used_;
  std::vector<Doubt>& list_;
  const Program& program_ = simulator_.program();
  std::int64_t traced_ = simulator_.traced().batch();
  bool is_command_ = simulator_.traced().recipe().workload().empty();
};

}  // namespace

void add_size_doubts(Simulator& simulator, const SizedRequests& sized, Bytes used,
                     std::vector<Doubt>& list) {
  SizeDoubts doubts(simulator, sized, used, list);
  if (sized.batch_ratio != 1) doubts.about_batch();
  for (const OtherSize& size : sized.other_sizes) doubts.about(size);
}

}  // namespace vramcast
