#include "engine/doubts/card_doubts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "simulator/laws/activations.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

constexpr std::int64_t kFirstWithFp8 = 89;

// Of a call of attention, with heads before positions.
struct Attention {
  Bytes queries, scores;  // in elements
  std::int64_t width = 1, tokens = 1;
};

std::optional<Attention> attention_of(const Program& program, const Call& call,
                                      double batch_ratio) {
  const std::vector<TensorUse> operands = program.tensors(call.begin->arguments());
  if (operands.size() < 2 || operands[0].tensor->sizes_size() < 2 ||
      operands[1].tensor->sizes_size() < 2) {
    return std::nullopt;
  }
  const auto size = [&](size_t operand, int from_last) {
    return std::max<std::int64_t>(operands[operand].tensor->sizes().rbegin()[from_last], 1);
  };
  const Bytes queries = Bytes(element_count(*operands[0].tensor)).times(batch_ratio);
  return Attention{queries,
                   queries.times(static_cast<double>(size(1, 1)) / static_cast<double>(size(0, 0))),
                   size(0, 0), size(0, 1)};
}

// The math backend keeps for each score a float, its dropout mask and the dropped float, and needs
// three more floats while it works.
Bytes on_math_backend(const Program& program, std::span<const Call* const> calls, double ratio) {
  std::map<std::uint32_t, Bytes> kept_by_step;
  Bytes most_kept;
  Bytes working;
  for (const Call* call : calls) {
    const std::optional<Attention> one = attention_of(program, *call, ratio);
    if (!one) continue;
    Bytes& kept = kept_by_step[call->place.step];
    if (call->place.phase != pb::VALIDATION) {
      kept = std::min(kept + one->scores.times(9) + one->queries.times(3 * sizeof(float)),
                      kLargestSize);
    }
    most_kept = std::max(most_kept, kept);
    working = std::max(working, one->scores.times(3 * sizeof(float)));
  }
  return most_kept + working;
}

bool differs(const pb::FurtherRuns::Variant& variant) {
  return !variant.failure().empty() || variant.activations() != 1;
}

}  // namespace

CardDoubts::CardDoubts(Simulator& simulator)
    : simulator_(simulator), has_fp8_(program_.has_operator(Trait::kMultipliesInFp8)) {
  for (const Call& call : program_.calls()) {
    // Flash attention is given padded heads, so their width is taken from the program's own call.
    const Call& around = program_.call(call.place.call);
    if (call.is(Trait::kFusedAttention)) {
      fused_.push_back(around.is(Trait::kOfScaledDotProduct) ? &around : &call);
    }
    if (call.is(Trait::kMathAttention)) math_.push_back(&call);
  }
}

void CardDoubts::add(const Scenario& scenario, const SizedRequests& sized, List& list) const {
  if (simulator_.is_imported()) return;
  about_questions(scenario, list);
  const std::int64_t traced = trace_.provenance().device().compute_capability();
  const std::int64_t asked = scenario.gpu->card.compute_capability;
  if (const auto* variant = variant_for(trace_, asked)) return about_variant(*variant, sized, list);
  if (&architecture_of_card(traced) == &architecture_of_card(asked)) return;
  if (has_fp8_ && asked < kFirstWithFp8) {
    list.push_back({DoubtId::kCannotRun, "the program multiplies in FP8, which this card cannot",
                    ErrorBound::unknown(), /*is_warning=*/true});
  }
  const auto is_own_choice = [&](const Call& call) {
    return call.is(Trait::kFlashKernel) && call.place.call == CallId::kNone;
  };
  if (asked < kAmpere && std::ranges::any_of(program_.calls(), is_own_choice)) {
    list.push_back({DoubtId::kCannotRun, "the program calls FlashAttention, which needs Ampere",
                    ErrorBound::unknown(), /*is_warning=*/true});
  }
  about_fused_attention(sized.batch_ratio, list);
  if (traced < kAmpere && asked >= kAmpere) about_math_attention(sized.batch_ratio, list);
}

void CardDoubts::about_variant(const pb::FurtherRuns::Variant& variant, const SizedRequests& sized,
                               List& list) const {
  if (!variant.failure().empty()) {
    list.push_back(
        {DoubtId::kCannotRun,
         fmt::format("on a virtual {} the program fails: {}", variant.gpu(), variant.failure()),
         ErrorBound::unknown(), /*is_warning=*/true});
    return;
  }
  const ChangeNotes& changes = simulator_.changes();
  if (changes.changes_attention) return;  // which has a doubt of its own
  if (changes.changes_kernels) return about_fused_attention(sized.batch_ratio, list);
  const auto activations = [&](std::span<const Bytes> sizes) {
    return most_at_once(program_, sizes, simulator_.sizer().activations(), trace_.events_size());
  };
  if (variant.activations() == 1 && variant.more_bytes() <= 0) return;
  const double change = variant.activations() - 1;
  const Bytes moved = activations(sized.sizes.storages).times(std::abs(change) / (1 + change));
  const Bytes error = moved.times(changes.changes_program ? 1 : rules().other_architecture_error);
  const Bytes rest = Bytes(variant.more_bytes()) -
                     activations(traced_sizes(program_)).times(std::max(change, 0.0));
  // The requests there come in another order, which may strand one more block.
  const Bytes stranded =
      std::min(moved, largest_chosen(sized.sizes.storages, simulator_.sizer().activations()));
  list.push_back({DoubtId::kArchitecture,
                  fmt::format("on a virtual {} the activations were {:.2f} times the traced ones, "
                              "and are scaled so",
                              variant.gpu(), variant.activations()),
                  ErrorBound(std::max(error, stranded) + std::max(rest, Bytes()), error)});
}

// Libraries ask all the time, mostly to print the answer. So their questions count only where runs
// on other cards differed.
void CardDoubts::about_questions(const Scenario& scenario, List& list) const {
  const pb::Device& device = trace_.provenance().device();
  const auto& cards = trace_.further_runs().cards();
  const auto* variant = variant_for(trace_, scenario.gpu->card.compute_capability);
  const bool is_traced_card =
      scenario.gpu->id == gpu_label(device) && scenario.capacity == Bytes(device.capacity_bytes());
  const bool was_run = variant != nullptr && variant->gpu() == scenario.gpu->id &&
                       scenario.capacity == scenario.gpu->capacity();
  if (is_traced_card || was_run) return;
  const bool is_same_architecture =
      scenario.gpu->card.compute_capability == device.compute_capability();
  // Attention's kernels account for small differences.
  const double noise = fused_.empty() && math_.empty() ? 0 : rules().other_architecture_error;
  const bool has_branched = std::ranges::any_of(cards, [&](const auto& one) {
    return differs(one) && (!one.failure().empty() || std::abs(one.activations() - 1) > noise);
  });
  for (const pb::Coverage::CardQuestion& question : trace_.coverage().card_questions()) {
    const bool is_open =
        cards.empty()
            ? question.is_users() && (question.is_of_model() || !is_same_architecture)
            : question.is_of_model() && has_branched && (question.is_users() || noise == 0);
    if (!is_open) continue;
    list.push_back({DoubtId::kAsksCard,
                    fmt::format("the program asks about its card at {}, and may act otherwise on "
                                "this one",
                                question.source()),
                    ErrorBound::unknown(), /*is_warning=*/true});
    return;
  }
}

// With no run to go by. Heads of an unusual width may be left to the math backend, and a kernel may
// round a short sequence up, in a buffer of floats.
void CardDoubts::about_fused_attention(double batch_ratio, List& list) const {
  constexpr std::int64_t kUsualMultiple = 8;
  constexpr std::int64_t kWidest = 128;
  constexpr double kRoundedTokens = 128;
  if (fused_.empty()) return;
  std::vector<const Call*> unusual;
  Bytes rounded;
  for (const Call* call : fused_) {
    const std::optional<Attention> one = attention_of(program_, *call, batch_ratio);
    if (!one) continue;
    if (one->width % kUsualMultiple != 0 || one->width > 2 * kWidest) unusual.push_back(call);
    const double padding = kRoundedTokens / static_cast<double>(one->tokens) - 1;
    rounded = std::max(rounded, one->queries.times(std::max(padding, 0.0) * sizeof(float)));
  }
  list.push_back({DoubtId::kAttention, "attention keeps the traced card's kernel",
                  ErrorBound::up_to(rounded + on_math_backend(program_, unusual, batch_ratio))});
}

void CardDoubts::about_math_attention(double batch_ratio, List& list) const {
  const Bytes taken = on_math_backend(program_, math_, batch_ratio);
  if (taken == Bytes()) return;
  list.push_back({DoubtId::kAttention,
                  "the traced card ran attention on the math backend, and a newer one may need far "
                  "less than shown",
                  ErrorBound(Bytes(), taken)});
}

}  // namespace vramcast
