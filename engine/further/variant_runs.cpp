#include "engine/further/variant_runs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "job/recipe.h"
#include "program/model_inputs.h"
#include "program/storages.h"
#include "proto/trace_summary.h"
#include "simulator/laws/activations.h"
#include "simulator/laws/laws.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

using Variant = pb::FurtherRuns::Variant;

constexpr size_t kFewSteps = 3;
constexpr double kLeastDifference = 0.005;

int end_of_few_steps(const Program& program) {
  const std::vector<int>& ends = program.step_ends();
  return ends.size() < kFewSteps ? program.trace().events_size() : ends[kFewSteps - 1];
}

// Six more runs of a model this large would take minutes. The doubts about attention stand in.
bool is_heavy(const Program& program) {
  constexpr size_t kMostOperators = 150'000;
  const int end = end_of_few_steps(program);
  const auto at_once = static_cast<size_t>(std::max(program.trace().ranks().run_size(), 1));
  const size_t stages = program.trace().ranks().stages() > 0 ? at_once : 1;
  return program.events_of(pb::Event::kOperatorBegin, 0, end).size() * stages > kMostOperators;
}

struct Peaks {
  Peaks(const Program& program, int end) : steps(program.step_ends().size()) {
    const std::vector<Bytes> sizes = traced_sizes(program);
    activations = most_at_once(program, sizes, find_activations(program), end);
    // Workspaces are sized for each card apart.
    all = most_at_once(program, end, [&](size_t id) {
      return program.storages()[static_cast<StorageId>(id)].is_operand ? sizes[id] : Bytes();
    });
  }

  Bytes activations, all;
  size_t steps;
};

// `alter` makes each run's request of the plain one, which comes first if it has to be run too.
template <typename Alter, typename Note>
void compare(TraceRequest plain, const FurtherRunner& runner, const Program& traced, bool is_late,
             size_t count, Alter alter, Note note) {
  if (!is_late && (plain.recipe.steps() == 0 || plain.recipe.steps() > int{kFewSteps})) {
    plain.recipe.set_steps(kFewSteps);
    plain.recipe.clear_time_limit();
  }
  const bool varies = ModelInputs(traced).vary();
  if (varies && !plain.recipe.has_seed()) plain.recipe.set_seed(0);
  std::optional<Peaks> base;
  if (!is_late && !varies && traced.trace().provenance().device().is_virtual()) {
    base.emplace(traced, end_of_few_steps(traced));
  }
  std::vector<TraceRequest> requests(count + (base ? 0 : 1), plain);
  const size_t first = requests.size() - count;
  for (size_t i = 0; i < count; ++i) alter(i, requests[first + i]);
  runner(requests, [&](size_t i, const pb::Trace& trace) {
    const Program program(trace);
    const Peaks own(program, is_late ? trace.events_size() : end_of_few_steps(program));
    if (i < first && ran_to_its_end(trace.outcome())) base = own;
    if (i < first || !base) return;
    Variant variant;
    const double ratio = static_cast<double>(own.activations.count() + 1) /
                         static_cast<double>(base->activations.count() + 1);
    const bool stopped_sooner = own.steps < std::min(base->steps, kFewSteps) || is_late;
    variant.set_activations(std::abs(ratio - 1) < kLeastDifference ? 1 : ratio);
    if (own.all > base->all.times(1 + kLeastDifference)) {
      variant.set_more_bytes((own.all - base->all).count());
    }
    note(i - first, trace.outcome(), stopped_sooner, variant);
  });
}

// Whether one of the keys first turns up after the few steps.
template <typename Key>
bool has_late(const Program& program, const std::vector<std::pair<int, Key>>& keys) {
  std::set<Key> early;
  return std::ranges::any_of(keys, [&, end = end_of_few_steps(program)](const auto& one) {
    return early.insert(one.second).second && one.first >= end;
  });
}

}  // namespace

void try_other_cards(const TraceRequest& base, const FurtherRunner& runner, bool is_slow,
                     pb::Trace& trace) {
  const Program program(trace);
  std::vector<std::pair<int, std::pair<std::uint32_t, std::int64_t>>> heads;  // type and width
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kFusedAttention) && !call.is(Trait::kMathAttention)) continue;
    for (const TensorUse& use : program.tensors(call.begin->arguments())) {
      if (use.position > 0 || use.tensor->sizes().empty()) continue;
      heads.push_back({call.end_event, {use.tensor->type(), *use.tensor->sizes().rbegin()}});
    }
  }
  const auto& questions = trace.coverage().card_questions();
  if (heads.empty() && (questions.empty() || is_slow) &&
      !program.has_operator(Trait::kMultipliesInFp8))
    return;
  const bool user_asks = std::ranges::any_of(questions, &pb::Coverage::CardQuestion::is_users);
  if (!user_asks && is_heavy(program)) return;
  // What the program itself does with the answer may come at any time.
  const bool is_late = user_asks || has_late(program, heads);
  std::vector<const Gpu*> gpus;
  for (const Architecture& one : architectures()) {
    if (&one == &architecture_of_card(base.card.compute_capability)) continue;
    gpus.push_back(&*std::ranges::find(built_in_gpus(), one.gpu, &Gpu::id));
  }
  compare(
      base, runner, program, is_late, gpus.size(),
      [&](size_t i, TraceRequest& request) {
        request.gpu_id = gpus[i]->id;
        request.card = virtual_card(*gpus[i], gpus[i]->capacity(), Bytes(), false);
      },
      [&](size_t i, const pb::Outcome& outcome, bool /*stopped_sooner*/, Variant& variant) {
        if (!ran_to_its_end(outcome) && outcome.ending() != pb::Outcome::FAILED) return;
        if (!ran_to_its_end(outcome)) variant.set_failure(outcome.error());
        variant.set_gpu(gpus[i]->id);
        variant.set_compute_capability(static_cast<std::int32_t>(gpus[i]->card.compute_capability));
        *trace.mutable_further_runs()->add_cards() = variant;
      });
}

void try_other_guesses(const TraceRequest& base, const FurtherRunner& runner, pb::Trace& trace) {
  const Program program(trace);
  std::vector<std::pair<int, std::uint32_t>> lines;
  for (const int event : program.events_of(pb::Event::kGuess)) {
    lines.emplace_back(event, trace.events(event).guess().stack());
  }
  if (lines.empty()) return;
  compare(
      base, runner, program, has_late(program, lines), 2,
      [](size_t i, TraceRequest& request) { request.leaning = i == 0 ? 1 : -1; },
      [&](size_t /*i*/, const pb::Outcome& /*outcome*/, bool stopped_sooner, Variant& variant) {
        // A program may well end at a loss that is very low, or very high.
        if (stopped_sooner) variant.set_activations(std::max(variant.activations(), 1.0));
        *trace.mutable_further_runs()->add_guesses() = variant;
      });
}

void try_busy_experts(const TraceRequest& base, const FurtherRunner& runner, pb::Trace& trace) {
  if (!trace.coverage().exchanges_guessed_counts() ||
      traced_change(base.recipe, "expert-load").expert_load) {
    return;
  }
  compare(
      base, runner, Program(trace), /*is_late=*/false, 1,
      [](size_t /*i*/, TraceRequest& request) {
        Job busy;
        busy.changes.expert_load = rules().expert_load;
        add_to_recipe(busy, request.recipe);
      },
      [&](size_t /*i*/, const pb::Outcome& outcome, bool /*stopped_sooner*/, Variant& variant) {
        if (ran_to_its_end(outcome))
          *trace.mutable_further_runs()->mutable_busy_experts() = variant;
      });
}

}  // namespace vramcast
