#include "engine/doubts/rank_doubts.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "job/recipe.h"
#include "proto/ranks.h"
#include "simulator/cluster.h"
#include "simulator/laws/activations.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

// Ranks that meet only in collectives run one program. One that sends to a peer may not, as the
// stages of a pipeline do not.
Doubt about_lone_rank(const Program& program) {
  const pb::Ranks& ranks = program.trace().ranks();
  const char* remedy = program.trace().provenance().device().is_virtual()
                           ? "`trace run` without --rank or --once runs every kind"
                           : "`trace run --gpu NAME` runs every kind, on the virtual device";
  if (ranks.stages() > 0 || program.has_operator(Trait::kWithPeer)) {
    return {DoubtId::kRanks,
            fmt::format("this is rank {}, which exchanges tensors with single peers, as a "
                        "pipeline's stage does; the others may need far more",
                        ranks.own()),
            ErrorBound::unknown(), /*is_warning=*/false, remedy};
  }
  Doubt doubt = {DoubtId::kRanks,
                 fmt::format("this is rank {}; the others are taken to hold the same data and need "
                             "no more",
                             ranks.own()),
                 ErrorBound::moves_nothing()};
  if (program.trace().provenance().recipe().workload().empty()) doubt.own_remedy = remedy;
  return doubt;
}

Doubt about_ranks(const Program& program) {
  const pb::Ranks& ranks = program.trace().ranks();
  if (!ranks.gap().empty()) {
    return {DoubtId::kRanks, ranks.gap() + ", and may need far more", ErrorBound::unknown(),
            /*is_warning=*/true, "`trace run --rank N` shows that rank's output"};
  }
  if (ranks.members().empty()) return about_lone_rank(program);
  const bool are_all = ranks.run_size() == program.trace().provenance().world();
  return {
      DoubtId::kRanks,
      are_all
          ? "every rank was run; in a collective, each is given what peers like itself would send"
          : fmt::format("{} were run, and each other rank is taken to need what one of "
                        "those does",
                        ranks_text({ranks.run().data(), static_cast<size_t>(ranks.run_size())})),
      ErrorBound::moves_nothing()};
}

std::optional<Doubt> about_nccl(const Simulator& simulator, const Trial& trial,
                                const DevicePeaks& peaks) {
  const SizedConnections& nccl = trial.sized().nccl;
  if (nccl.most > Bytes()) {
    return Doubt{DoubtId::kNccl,
                 fmt::format("NCCL takes {} for {}, by its own rules, and can take {}",
                             to_string(nccl.usual), counted(nccl.communicators, "communicator"),
                             to_string(nccl.most)),
                 ErrorBound(nccl.most - nccl.usual, nccl.usual.times(0.25))};
  }
  if (std::ranges::count(simulator.summary().approximated, kUnsizedCommunicator) == 0) return {};
  return Doubt{DoubtId::kNccl,
               fmt::format("NCCL is allowed {}, whatever it is used for, and can take three times "
                           "that",
                           to_string(peaks.external)),
               ErrorBound(peaks.external.times(2), peaks.external), /*is_warning=*/false,
               "a new trace follows its use"};
}

// Counts that reach the peers by way of Python's numbers cannot be followed, or raised.
bool exchanges_after_guess(const Program& program) {
  bool has_guessed = false;
  for (int i = 0; i < program.trace().events_size(); ++i) {
    const pb::Event& event = program.trace().events(i);
    const pb::Phase phase = program.place(i).phase;
    if (phase == pb::BACKWARD) has_guessed = false;
    has_guessed |= event.has_guess() && phase == pb::FORWARD;
    if (has_guessed && event.kernel().collective().kind() == pb::Kernel::Collective::EXCHANGE) {
      return true;
    }
  }
  return false;
}

// With no run at that load, all the activations are taken to be the experts'.
Doubt about_experts(Simulator& simulator, const SizedRequests& sized) {
  const Program& program = simulator.program();
  const auto load = traced_change(simulator.traced().recipe(), "expert-load").expert_load;
  if (load && program.trace().coverage().exchanges_guessed_counts()) {
    return {DoubtId::kExpertLoad,
            fmt::format("this rank's experts get {:g} times an even share of the tokens", *load),
            ErrorBound::moves_nothing(), /*is_warning=*/false, "that is as --expert-load states"};
  }
  const pb::FurtherRuns& runs = program.trace().further_runs();
  const double busiest = load.value_or(rules().expert_load);
  const double factor = runs.has_busy_experts() ? runs.busy_experts().activations() : busiest;
  const Bytes activations =
      most_at_once(program, sized.sizes.storages, simulator.sizer().activations(),
                   program.trace().events_size());
  const Bytes more = std::max(activations.times(std::max(factor - 1, 0.0)),
                              Bytes(runs.busy_experts().more_bytes()).times(sized.batch_ratio));
  return {
      DoubtId::kExpertLoad,
      fmt::format("tokens are shared out evenly among the ranks' experts; a rank that gets {:g} "
                  "times its share needs {}{} more",
                  busiest, runs.has_busy_experts() ? "" : "up to ", to_string(more)),
      ErrorBound::up_to(more), /*is_warning=*/more > Bytes()};
}

}  // namespace

void add_rank_doubts(Simulator& simulator, const Trial& trial, const DevicePeaks& peaks,
                     std::vector<Doubt>& list) {
  const pb::Trace& trace = simulator.program().trace();
  if (auto nccl = about_nccl(simulator, trial, peaks)) list.push_back(std::move(*nccl));
  if (simulator.traced().world() > 1) list.push_back(about_ranks(simulator.program()));
  if (trace.ranks().each_sees_one_gpu()) {
    list.push_back({DoubtId::kRanks,
                    "every rank uses cuda:0, so each is taken to be shown one GPU of its own",
                    ErrorBound::moves_nothing(), /*is_warning=*/true,
                    "torchrun does not do that; with it, call torch.cuda.set_device(local_rank)"});
  }
  if (trace.coverage().exchanges_guessed_counts() ||
      (trace.provenance().world() > 1 && exchanges_after_guess(simulator.program()))) {
    list.push_back(about_experts(simulator, trial.sized()));
  }
  const Bytes outside = trial.scenario().outside;
  if (outside == Bytes()) return;
  const pb::Ranks::Strays strays =
      strays_in(trial.scenario(), trace.provenance(), trace.ranks().strays());
  if (strays.processes() == 0) {
    list.push_back(
        {DoubtId::kNccl,
         fmt::format("the traced card lacked {} that no allocation shows, which is taken "
                     "to be NCCL's and is kept",
                     to_string(outside)),
         ErrorBound(Bytes(), outside), /*is_warning=*/false, "trace it on that card"});
    return;
  }
  list.push_back(
      {DoubtId::kStrays,
       fmt::format("{} of the first GPU goes to {}, contexts included", to_string(outside),
                   counted(strays.processes(), "other rank")),
       ErrorBound::either_way(trial.scenario().gpu->error.times(strays.processes())) +
           ErrorBound(Bytes(), (trial.scenario().gpu->context - trial.scenario().gpu->bare_context)
                                   .times(strays.processes())),
       /*is_warning=*/true});
}

}  // namespace vramcast
