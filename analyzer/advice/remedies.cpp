#include "analyzer/advice/remedies.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/findings/finding.h"
#include "base/text.h"
#include "job/options.h"
#include "job/recipe.h"
#include "simulator/catalogue/card_kinds.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

bool is_full_trace(const Analysis& analysis) {
  return analysis.program.trace().provenance().source() == pb::Provenance::TRACED;
}

// PyTorch's own SGD and Adam, which are those with a fused form, are known by their files.
std::optional<OptimizerChoice::Kind> fusable_optimizer(const Analysis& recorded) {
  using Kind = OptimizerChoice::Kind;
  const pb::Trace& trace = recorded.program.trace();
  const auto has = [&](std::string_view text) {
    return std::ranges::count(trace.strings(), text) > 0;
  };
  if (recorded.program.has_operator(Trait::kFused) || has("max_exp_avg_sq")) return std::nullopt;
  if (has("torch/optim/adam.py")) return Kind::kAdam;
  if (has("torch/optim/sgd.py")) return has("momentum_buffer") ? Kind::kSgdMomentum : Kind::kSgd;
  return std::nullopt;
}

void add_graph_remedies(const Analysis& now, const Job& job, std::vector<Remedy>& remedies) {
  const std::optional<Remedy> eager = without_graphs(now);
  if (!eager) return;
  if (job.changes.graphs == GraphMode::kAlternate) {
    remedies.push_back(by_flags("Replay the graphs in every step, with no eager steps between.", "",
                                [](Job& one) { one.changes.graphs = GraphMode::kSplit; }));
  }
  if (!job.changes.graphs) {
    remedies.push_back({"share the graphs' pool",
                        "Capture every graph with the same `pool=torch.cuda.graph_pool_handle()`, "
                        "and replay them in the order of capture.",
                        "", [](Job& one) { one.changes.shares_graph_pool = true; }});
  }
  remedies.push_back(*eager);
}

std::string statistics_effect(const Analysis& now, std::int64_t samples) {
  return now.program.has_operator(Trait::kOfBatchNorm)
             ? fmt::format("batch norm takes its statistics from {}, not {}",
                           counted(samples, "sample"), now.scenario.batch)
             : "the order of sums, and any loss that compares samples";
}

// On the fewest GPUs first. DDP is the smaller edit and talks less, but only shares out the batch.
std::vector<Remedy> spreadings(const Analysis& now) {
  std::vector<Remedy> remedies;
  const std::int64_t batch = now.scenario.batch;
  for (const std::int64_t world : {2, 4, 8, 16, 32, 64}) {
    const bool splits = batch % world == 0 && now.simulator.can_change_batch();
    const std::int64_t each = splits ? batch / world : batch;
    for (const Parallelism how : {Parallelism::kDdp, Parallelism::kFsdp}) {
      if (how == Parallelism::kDdp && !splits) continue;
      remedies.push_back(by_flags(
          fmt::format("{} Give each of {} GPUs a batch of {}.",
                      spreading_edit(now.program.trace(), how), world, each),
          splits ? statistics_effect(now, each)
                 : fmt::format("the optimization, as the whole batch is {} times as large", world),
          [=](Job& one) {
            one.changes.parallel = how;
            one.changes.world = world;
            one.sizes.batch = each;
          },
          true));
    }
  }
  return remedies;
}

std::vector<Remedy> larger_cards(const Analysis& now) {
  std::vector<const Gpu*> cards;
  for (const Gpu& gpu : gpu_catalogue()) {
    const bool is_larger = gpu.capacity() > std::max(now.scenario.capacity, now.peak().times(0.9));
    if (is_larger && may_be_suggested(gpu)) cards.push_back(&gpu);
  }
  // Of one size, the newest.
  std::ranges::stable_sort(cards, {}, [](const Gpu* gpu) {
    return std::pair(gpu->capacity().count() >> 32U, -gpu->card.compute_capability);
  });
  std::vector<Remedy> remedies;
  remedies.reserve(cards.size());
  for (const Gpu* gpu : cards) {
    remedies.push_back(by_flags(
        fmt::format("Run it on a larger card, such as the {} ({}).", gpu->card.name,
                    to_string(gpu->capacity())),
        "",
        [gpu](Job& one) {
          one.machine.gpu = gpu;
          one.machine.capacity.reset();
        },
        true));
  }
  return remedies;
}

std::vector<Remedy> smaller_batch(const Analysis& now) {
  const std::int64_t batch = now.predictor->limits(now.scenario).safe;
  if (batch == 0 || batch >= now.scenario.batch) return {};
  return {by_flags(fmt::format("Train with a batch of {}.", batch),
                   "the optimization; the learning rate needs tuning again",
                   [batch](Job& one) { one.sizes.batch = batch; })};
}

}  // namespace

Remedy by_flags(std::string edit, std::string effect, std::function<void(Job&)> make,
                bool needs_hardware) {
  Remedy remedy = {"", std::move(edit), std::move(effect), std::move(make), needs_hardware};
  remedy.change = joined(flags_of(remedy.alone()), " ");
  return remedy;
}

const pb::Libraries::Switch* switch_named(const pb::Trace& trace, std::string_view name) {
  const auto& all = trace.libraries().switches();
  const auto found = std::ranges::find(all, name, &pb::Libraries::Switch::name);
  return found == all.end() || found->is_made() ? nullptr : &*found;
}

std::string spreading_edit(const pb::Trace& trace, Parallelism how) {
  const pb::Libraries::Switch* own = switch_named(trace, "parallel");
  if (how == Parallelism::kFsdp && own != nullptr) return own->edit();
  return std::string(how == Parallelism::kFsdp
                         ? "Before the optimizer is built, and in a process group, call "
                           "`fully_shard` on each block and on the model."
                         : "In a process group, wrap the model in `DistributedDataParallel`, and "
                           "give each rank its own samples.") +
         " Start it with `torchrun --nproc-per-node N`.";
}

std::optional<Remedy> fused_optimizer(const Analysis& recorded, const Job& job) {
  using Form = OptimizerChoice::Form;
  const std::optional<OptimizerChoice>& asked = job.changes.optimizer;
  auto kind = asked ? std::optional(asked->kind) : fusable_optimizer(recorded);
  if (!kind || (asked && asked->form != Form::kForeach)) return std::nullopt;
  const std::optional<OptimizerChoice> traced =
      traced_change(recorded.simulator.traced().recipe(), "optimizer").optimizer;
  if (!asked && traced) kind = traced->kind;
  const pb::Libraries::Switch* own = switch_named(recorded.program.trace(), "fused-optimizer");
  return by_flags(own != nullptr ? own->edit() : "Give the optimizer `fused=True`.", "",
                  [choice = OptimizerChoice{*kind, Form::kFused}](Job& one) {
                    one.changes.optimizer = choice;
                  });
}

std::vector<Remedy> accumulations(const Analysis& now) {
  constexpr size_t kMostTried = 12;
  std::vector<Remedy> remedies;
  const std::int64_t batch = now.scenario.batch;
  for (std::int64_t parts = 2; parts <= batch && remedies.size() < kMostTried; ++parts) {
    if (batch % parts != 0) continue;
    const pb::Libraries::Switch* own = switch_named(now.program.trace(), "micro-batch");
    const std::string how =
        own != nullptr ? ". " + own->edit()
                       : fmt::format(": divide the loss by {}, and step after the last.", parts);
    remedies.push_back(
        by_flags(fmt::format("Take each batch in {} parts of {}{}", parts, batch / parts, how),
                 statistics_effect(now, batch / parts),
                 [parts](Job& one) { one.changes.accumulate = parts; }));
  }
  return remedies;
}

std::optional<Remedy> expandable_segments(const Analysis& now) {
  const auto settings = with_expandable_segments(now.simulator, now.scenario);
  if (!settings) return std::nullopt;
  return by_flags(fmt::format("Set `PYTORCH_CUDA_ALLOC_CONF={}`.", *settings), "",
                  [settings](Job& one) { one.machine.allocator_settings = settings; });
}

Job with(Job job, const Remedies& remedies) {
  for (const Remedy& remedy : remedies) remedy.make(job);
  return job;
}

Job Remedy::alone() const { return with({}, {*this}); }

std::vector<Remedy> fixes(const Analysis& recorded, const Analysis& now) {
  constexpr size_t kMostTried = 6;
  std::vector<Finding> findings = find_curable_faults(recorded);
  // The fused optimizer is a remedy of its own, and a library's code is not the user's to edit.
  std::erase_if(findings, [](const Finding& one) {
    return one.id == "foreach-peak" || (one.is_hint && one.is_in_library);
  });
  std::ranges::stable_sort(findings, std::greater(), &Finding::bytes);
  findings.resize(std::min(findings.size(), kMostTried));
  if (now.predictor == recorded.predictor)
    std::ranges::copy(find_starved_library(now), std::back_inserter(findings));
  std::vector<Remedy> remedies;
  remedies.reserve(findings.size());
  for (Finding& finding : findings) {
    remedies.push_back(
        {fmt::format("fix {} at {}", finding.id,
                     finding.kept_at.empty() ? finding.source : finding.kept_at),
         finding.remedy, finding.effect, [finding](Job& one) {
           std::ranges::copy(finding.releases, std::back_inserter(one.changes.releases));
           std::ranges::copy(finding.checkpoints, std::back_inserter(one.changes.checkpoint));
         }});
  }
  return remedies;
}

std::vector<Remedy> harmless_remedies(const Analysis& recorded, const Analysis& now,
                                      const Job& job) {
  std::vector<Remedy> remedies;
  if (auto expandable = expandable_segments(now)) remedies.push_back(std::move(*expandable));
  if (!is_full_trace(now)) return remedies;
  if (auto fused = fused_optimizer(recorded, job)) remedies.push_back(std::move(*fused));
  add_graph_remedies(now, job, remedies);
  return remedies;
}

std::optional<Remedy> without_graphs(const Analysis& now) {
  if (!now.program.has(pb::Event::kCapture)) return std::nullopt;
  return by_flags("Turn CUDA graphs off; with `torch.compile`, use a mode that has none.", "",
                  [](Job& one) { one.changes.graphs = GraphMode::kOff; });
}

std::string applying(const Plan& plan, const std::string& quoted_path) {
  std::string call = fmt::format("`vramcast.apply(model, {})`", quoted_path);
  if (plan.copies <= 1) return call;
  return fmt::format("{} on each of the {} {} models, or on a module that holds them", call,
                     plan.copies, plan.model);
}

Remedy following(const FoundPlan& found) {
  std::map<Treatment, int> counts;
  for (const PlannedLayers& run : found.runs) counts[run.treatment] += run.count;
  std::vector<std::string> parts;
  const int selective = counts[Treatment::kSelective];
  if (const int all = counts[Treatment::kRecompute] + counts[Treatment::kNested] + selective;
      all > 0) {
    parts.push_back(
        fmt::format("recompute {} of {}{}", all, counted(found.leaves, "layer"),
                    selective > 0 ? fmt::format(" ({} of them selectively)", selective) : ""));
  }
  if (counts[Treatment::kOffload] > 0) {
    parts.push_back(fmt::format("offload {} ({} to host memory)",
                                counted(counts[Treatment::kOffload], "layer"),
                                to_string(found.on_host)));
  }
  return {.change = joined(parts, ", and "),
          .edit = fmt::format("Write the plan with `--plan plan.json`, and call {}.",
                              applying(found.plan, "\"plan.json\"")),
          .make = [plan = found.plan](Job& one) { one.changes.plan = plan; },
          .layers = found.runs};
}

std::optional<Remedy> checkpointed_blocks(const Analysis& now) {
  if (!is_full_trace(now) || !now.job.changes.checkpoint.empty()) return std::nullopt;
  return by_flags(
      "Call each block through `torch.utils.checkpoint.checkpoint`, with `use_reentrant=False`.",
      "what a block updates as it runs, such as batch norm's statistics",
      [](Job& one) { one.changes.checkpoint = {"every:1"}; });
}

std::optional<Remedy> mixed_precision(const Analysis& now) {
  const bool has_autocast = std::ranges::any_of(
      now.program.calls(), [](const Call& call) { return call.begin->autocast_type() != 0; });
  if (has_autocast || !is_full_trace(now)) return std::nullopt;
  const bool has_bf16 = now.scenario.gpu->card.compute_capability >= kAmpere;
  return by_flags(
      has_bf16
          ? "Run the forward pass and the loss under `torch.autocast(\"cuda\", torch.bfloat16)`."
          : "Run the forward pass and the loss under `torch.autocast(\"cuda\")`, with a "
            "`torch.amp.GradScaler`.",
      "the numerics",
      [has_bf16](Job& one) { one.changes.amp = has_bf16 ? Precision::kBf16 : Precision::kFp16; });
}

std::vector<std::vector<Remedy>> costly_remedies(const Analysis& now, const Job& job) {
  std::vector<std::vector<Remedy>> lists = {larger_cards(now)};
  if (!is_full_trace(now)) return lists;
  if (auto amp = mixed_precision(now); amp && !job.changes.amp) lists.push_back({std::move(*amp)});
  if (now.simulator.can_change_batch()) {
    if (job.changes.parts() == 1) lists.push_back(accumulations(now));
    lists.push_back(smaller_batch(now));
  }
  if (!job.changes.world && now.program.trace().provenance().world() <= 1)
    lists.push_back(spreadings(now));
  return lists;
}

}  // namespace vramcast
