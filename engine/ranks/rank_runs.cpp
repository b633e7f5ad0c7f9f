#include "engine/ranks/rank_runs.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "engine/ranks/rank_group.h"
#include "engine/ranks/rank_kinds.h"
#include "job/layout.h"
#include "proto/ranks.h"
#include "proto/trace_summary.h"
#include "proto/trace_writer.h"
#include "tracer/launcher/fork_servers.h"
#include "tracer/launcher/shareable.h"

namespace vramcast {
namespace {

using RankList = std::vector<std::int32_t>;

constexpr size_t kMostStages = 32;  // each is a process, and all are alive at once
constexpr std::int32_t kAllRunUpTo = 8;
constexpr std::int32_t kMostOthers = 16;

class RankRuns {
 public:
  explicit RankRuns(TraceRequest request) : request_(std::move(request)) {
    request_.rank.lead_files = folder_.path() / "files";
  }

  TraceResult run() && {
    if (!request_.recipe.workload().empty()) return run_workload();
    request_.rank.may_want_stages = true;
    try {
      return request_.ranks.are_stages ? run_stages(request_.ranks.known) : run_lead_first();
    } catch (const StagesWanted& wanted) {
      return run_stages(wanted.ranks);
    }
  }

 private:
  TraceResult run_workload() {
    const Layout layout(request_.recipe);
    request_.rank.own = lead_;
    if (layout.stages == 1) return run_traced(request_);
    const RankList ranks = request_.recipe.has_rank() ? RankList{lead_} : layout.ranks_to_run();
    share_imports();
    RankGroup group(request_, lead_);
    is_interrupted_ = !group.run(ranks, /*live=*/false);
    return gathered(group, ranks, static_cast<std::int32_t>(layout.stages));
  }

  TraceResult run_lead_first() {
    RankGroup group(request_, lead_);
    TraceResult result = group.run_lead();
    const std::int32_t world = result.trace->provenance().world();
    if (world < 2 || request_.recipe.has_rank() || !request_.ranks.seeks_kinds ||
        result.trace->libraries().has_ranks_by_flag() || !ran_to_its_end(result.trace->outcome())) {
      return result;
    }
    request_.rank.may_want_stages = false;
    RankKinds kinds(0);
    kinds.add(lead_, std::move(result.trace));
    const auto run_others = [&](RankList ranks) {
      std::erase_if(ranks, [&](std::int32_t one) { return kinds.are_alike(one, one); });
      ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
      if (ranks.empty()) return;
      share_imports();
      do {
        is_interrupted_ = !group.run(ranks, /*live=*/false);
      } while (tries_another_way(group));
      add_traces(group, without_lead(ranks), kinds);
    };
    const bool are_known = !request_.ranks.known.empty();
    if (are_known) {
      run_others(request_.ranks.known);
    } else if (world <= kAllRunUpTo) {
      run_others(spread(world));
    } else {
      run_others({1, world - 1});
      if (!kinds.has_gap() && !kinds.are_alike(1, world - 1)) run_others(spread(world));
    }
    if (!is_interrupted_ && !kinds.has_gap()) let_agree(group, kinds);
    return finished(std::move(result), std::move(kinds));
  }

  // Ranks that brought different numbers may pad to the longest, or gather from all.
  void let_agree(RankGroup& group, RankKinds& kinds) {
    const RankList ranks = kinds.ranks();
    if (!group.have_disagreed(ranks)) return;
    group.let_agree();
    RankKinds agreed(0);
    // The lead first, since the others get what it broadcasts.
    for (const RankList& some : {RankList{lead_}, without_lead(ranks)}) {
      is_interrupted_ = is_interrupted_ || !group.run(some, /*live=*/false);
      if (is_interrupted_) return kinds.add_gap(lead_, "its second run was stopped");
      add_traces(group, some, agreed);
    }
    // With the files that the first run kept, the second may have taken another way.
    const bool keeps = !request_.kept.empty();
    if (keeps && kinds.has_fuller_rank_than(agreed)) {
      kinds.add_gap(lead_,
                    "in a second run, with the other ranks' sizes, it met its own kept files");
    } else if (!agreed.has_gap()) {
      have_agreed_ = !agreed.is_like(kinds);
      if (have_agreed_) kinds = std::move(agreed);
    } else if (keeps || agreed.has_fuller_rank_than(kinds)) {
      kinds.take_gap_of(agreed);
    }
    // Otherwise it stumbled over a rank's size beside its own data, as a gathered pickle does.
  }

  [[nodiscard]] RankList without_lead(RankList ranks) const {
    std::erase(ranks, lead_);
    return ranks;
  }

  // A rank may have missed a file that the lead prepares. It is not shown them at once, since they
  // are as the lead left them at its end, checkpoints and all. And a program that has no use for
  // its local rank is for a launcher that shows each rank one GPU.
  bool tries_another_way(const RankGroup& group) {
    if (is_interrupted_ || !group.has_other_failed()) return false;
    if (exists(request_.rank.lead_files) && !std::exchange(request_.rank.sees_lead_files, true)) {
      return true;
    }
    return group.has_lost_rank() && !std::exchange(request_.ranks.each_sees_one_gpu, true);
  }

  static RankList spread(std::int32_t world) {
    RankList ranks;
    for (std::int64_t i = 1; i < kMostOthers; ++i) {
      // Off the round numbers, which are all alike in a mesh.
      const std::int64_t rank = world <= kMostOthers ? i : i * (world - 1) / kMostOthers;
      if (rank < world) ranks.push_back(static_cast<std::int32_t>(rank));
    }
    return ranks;
  }

  TraceResult run_stages(const RankList& first) {
    std::set<std::int32_t> stages(first.begin(), first.end());
    share_imports();
    // Each is to pass over the same steps, however the cores are shared.
    request_.recipe.set_counts_work(request_.recipe.time_limit() != 0);
    std::optional<std::filesystem::path> earlier;
    while (stages.size() <= kMostStages) {
      const RankList ranks(stages.begin(), stages.end());
      start_again(fmt::format("this is a pipeline, so {} are run together", ranks_text(ranks)));
      RankGroup group(request_, lead_);
      is_interrupted_ = !group.run(ranks, /*live=*/true);
      stages.merge(group.wanted());
      if (is_interrupted_ || (stages.size() == ranks.size() && !tries_another_way(group))) {
        TraceResult result = gathered(group, ranks, static_cast<std::int32_t>(ranks.size()));
        if (earlier) result.earlier_trace = earlier;
        if (!may_have_lost_step(*result.trace)) return result;
        request_.takes_every_turn = true;
      }
      if (auto displaced = group.take_back()) earlier = std::move(displaced);
    }
    request_.rank.may_want_stages = false;
    start_again(
        fmt::format("at most {} stages can be run together, so one is run alone", kMostStages));
    return RankGroup(request_, lead_).run_lead();
  }

  // Stages that passed over different steps may have sent each other what did not belong together.
  [[nodiscard]] bool may_have_lost_step(const pb::Trace& trace) const {
    const bool has_failed =
        !trace.ranks().gap().empty() || trace.outcome().ending() == pb::Outcome::FAILED;
    return has_failed && !is_interrupted_ && !request_.is_further && !request_.takes_every_turn &&
           std::ranges::any_of(kinds_of_rank(trace), [](const pb::Trace* one) {
             return one->coverage().has_passed_over();
           });
  }

  void start_again(const std::string& why) const {
    const int output = request_.program_output.value_or(STDERR_FILENO);
    if (request_.has_own_log) std::ignore = ::ftruncate(output, 0);
    const std::string line = fmt::format("vramcast: {}\n", why);
    std::ignore = ::write(output, line.data(), line.size());
  }

  void share_imports() {
    if (!request_.servers && !servers_) request_.servers = servers_.emplace().folder();
  }

  static void add_traces(const RankGroup& group, const RankList& ranks, RankKinds& kinds) {
    for (const std::int32_t rank : ranks) {
      try {
        LoadedTrace trace = group.trace_of(rank);
        const pb::Outcome& outcome = trace->outcome();
        if (ran_to_its_end(outcome) || outcome.ending() == pb::Outcome::OUT_OF_MEMORY) {
          kinds.add(rank, std::move(trace));
        } else {
          kinds.add_gap(rank, outcome.error().empty() ? ending_name(outcome) : outcome.error(),
                        &*trace);
        }
      } catch (const InputError& error) {
        kinds.add_gap(rank, error.what());
      }
    }
  }

  TraceResult gathered(const RankGroup& group, const RankList& ranks, std::int32_t stages) {
    TraceResult result = group.lead_result();
    RankKinds kinds(stages);
    kinds.add(lead_, std::move(result.trace));
    add_traces(group, without_lead(ranks), kinds);
    return finished(std::move(result), std::move(kinds));
  }

  // The result's own trace has gone into the kinds.
  TraceResult finished(TraceResult result, RankKinds kinds) const {
    TraceDraft whole = std::move(kinds).merged(request_.recipe.has_rank()).release();
    if (is_interrupted_ && !ran_to_its_end(whole->outcome())) {
      whole->mutable_outcome()->set_ending(pb::Outcome::INTERRUPTED);
    }
    for (pb::Trace* kind : kinds_of_rank(*whole)) {
      kind->mutable_ranks()->set_each_sees_one_gpu(request_.ranks.each_sees_one_gpu);
      kind->mutable_ranks()->set_have_agreed(have_agreed_);
    }
    replace_output(request_, *whole);
    result.trace = LoadedTrace(std::move(whole), request_.output);
    result.was_interrupted = is_interrupted_;
    return result;
  }

  TraceRequest request_;
  std::int32_t lead_ = request_.recipe.rank();
  RunFolder folder_;
  std::optional<ForkServers> servers_;
  bool is_interrupted_ = false, have_agreed_ = false;
};

}  // namespace

TraceResult run_ranks(TraceRequest request) {
  return request.is_virtual ? RankRuns(std::move(request)).run() : run_traced(request);
}

RanksWanted ranks_as_in(const pb::Trace& trace) {
  const pb::Ranks& ranks = trace.ranks();
  if (ranks.run().empty() || !ranks.gap().empty()) return {};
  RanksWanted wanted = {.are_stages = ranks.stages() > 0,
                        .each_sees_one_gpu = ranks.each_sees_one_gpu()};
  for (const pb::Trace* kind : kinds_of_rank(trace)) {
    wanted.known.push_back(kind->ranks().own());
  }
  if (wanted.are_stages || ranks.have_agreed())
    wanted.known.assign(ranks.run().begin(), ranks.run().end());
  return wanted;
}

void replace_output(const TraceRequest& request, pb::Trace& trace) {
  if (request.is_shareable) make_shareable(trace);
  OutputFile output(request.output, kTraceOutput);
  write_trace(output.partial(), trace);
  std::filesystem::rename(output.partial(), std::filesystem::weakly_canonical(request.output));
}

}  // namespace vramcast
