#include "engine/further/further_runs.h"

#include "engine/further/size_runs.h"
#include "engine/further/variant_runs.h"
#include "engine/ranks/rank_runs.h"
#include "job/recipe.h"
#include "proto/ranks.h"
#include "proto/trace_summary.h"
#include "tracer/launcher/environment.h"

namespace vramcast {
namespace {

// A run on a card that can run out is a test of that one job, and one that computes is slow.
bool may_run_further(const TraceRequest& first) {
  return !is_real_run(first) && !first.recipe.compute() &&
         !(first.is_virtual && first.card.enforced != 0);
}

TraceRequest further_request(const TraceRequest& first, const pb::Trace& trace) {
  TraceRequest request = {.recipe = first.recipe,
                          .batch = first.batch,
                          .gpu_id = first.gpu_id,
                          .card = first.card,
                          .settings = first.settings,
                          .is_further = true,
                          .is_brief = trace.coverage().has_passed_over()};
  request.ranks = ranks_as_in(trace);
  request.ranks.seeks_kinds = !request.ranks.known.empty();
  if (!first.is_virtual) {
    const std::string& id = trace.provenance().device().gpu();
    const Gpu& gpu = find_gpu(id.empty() ? kDefaultGpu : id);
    request.gpu_id = gpu.id;
    request.card = virtual_card(gpu, gpu.capacity(), Bytes(), false);
    if (trace.provenance().world() > 1) request.recipe.set_world(trace.provenance().world());
  }
  if (!trace.coverage().unseen().empty()) {
    // Each would use up the time limit again.
    request.recipe.set_steps(kWorkloadSteps);
    request.recipe.clear_time_limit();
  } else if (request.recipe.steps() == 0 && request.recipe.time_limit() == 0) {
    request.recipe.set_time_limit(kDefaultTimeLimit);
  }
  return request;
}

// `shared` is only called if there is a run to make.
bool run_further(const TraceRequest& first, const FurtherWishes& wishes, pb::Trace& trace,
                 const std::function<SharedRuns&()>& shared) {
  bool is_interrupted = false;
  // Each run is of all the kinds of rank, so the later kinds find their runs made.
  const pb::Trace* kind = nullptr;
  const FurtherRunner runner = [&](std::span<const TraceRequest> requests, const auto& take) {
    SharedRuns& runs = shared();
    is_interrupted = is_interrupted || (kind == &trace && !runs.run_ahead(requests));
    for (size_t i = 0; i < requests.size() && !is_interrupted; ++i) {
      if (kind != &trace && runs.has_failed(requests[i])) continue;
      try {
        const LoadedTrace made = runs.run(requests[i]).trace;
        is_interrupted = made->outcome().ending() == pb::Outcome::INTERRUPTED;
        const pb::Trace& own = kind_with(*made, kind->ranks().own());
        const bool is_own = made->ranks().gap().empty() ||
                            std::ranges::count(own.ranks().run(), kind->ranks().own()) > 0;
        if (!is_interrupted && is_own) take(i, own);
      } catch (const InputError&) {  // as when the program does not take that size
      } catch (const RerunInterrupted&) {
        is_interrupted = true;
      }
    }
  };
  const TraceRequest base = further_request(first, trace);
  const bool is_command = first.recipe.workload().empty();
  for (pb::Trace* one : kinds_of_rank(trace)) {
    kind = one;
    if (wishes.sizes) measure_laws(base, runner, wishes.only_size, *one);
    if (wishes.cards && is_command) try_other_cards(base, runner, wishes.is_slow, *one);
    if (wishes.guesses && is_command) try_other_guesses(base, runner, *one);
    if (wishes.guesses) try_busy_experts(base, runner, *one);
  }
  return !is_interrupted;
}

}  // namespace

bool foresees_further_runs(const TraceRequest& first) {
  return may_run_further(first) && (takes_batch(first.recipe) ||
                                    !named_sizes(first.recipe).empty() || first.recipe.world() > 1);
}

bool add_further_runs(const TraceRequest& first, const FurtherWishes& wishes,
                      const WorkerBudget& budget, pb::Trace& trace) {
  if (!may_run_further(first) || !ran_to_its_end(trace.outcome())) return true;
  const Say quietly = [](std::string_view /*text*/) {};
  std::optional<SharedRuns> runs;
  return run_further(first, wishes, trace, [&]() -> SharedRuns& {
    if (runs) return *runs;
    if (first.servers) runs.emplace(quietly, first.servers);
    if (!runs) runs.emplace(quietly, /*are_several=*/true);
    runs->keep_within(budget);
    return *runs;
  });
}

bool add_further_runs(const TraceRequest& first, const FurtherWishes& wishes, SharedRuns& runs,
                      pb::Trace& trace) {
  return run_further(first, wishes, trace, [&]() -> SharedRuns& { return runs; });
}

}  // namespace vramcast
