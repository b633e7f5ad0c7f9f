// What one call of the model leaves in the way of the next.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/findings/checks.h"
#include "program/models.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

struct ModelPass : ModuleCall {
  std::uint32_t stack = 0;  // of its first operator
  std::vector<StorageId> saved, inputs;
};

ModelPass pass_of(const Program& program, const ModuleCall& call) {
  ModelPass pass = {call};
  for (const std::uint32_t id : call.arguments->storages()) {
    if (id != 0) pass.inputs.push_back(StorageId{id});
  }
  for (const int event : program.events_of(pb::Event::kOperatorBegin, call.begin, call.end)) {
    pass.stack = program.trace().events(event).operator_begin().stack();
    if (pass.stack != 0) break;
  }
  for (const int event : program.events_of(pb::Event::kSaved, call.begin, call.end)) {
    for (const std::uint32_t id : program.trace().events(event).saved().tensor().storages()) {
      if (id != 0 && !program.storages()[id].serves_as_weight())
        pass.saved.push_back(StorageId{id});
    }
  }
  std::ranges::sort(pass.saved);
  pass.saved.erase(std::unique(pass.saved.begin(), pass.saved.end()), pass.saved.end());
  return pass;
}

// The line that calls the model, not one within it.
std::string calling_line(const pb::Trace& trace, const ModelPass& pass) {
  std::uint32_t outside = pass.stack;
  for (std::uint32_t id = pass.stack; id != 0; id = entry(trace.frames(), id).caller()) {
    const pb::Frame& frame = entry(trace.frames(), id);
    if (entry(trace.strings(), frame.function()) == "forward") outside = frame.caller();
  }
  return source_line(trace, outside);
}

// The same fault in each pass, of which the worst is reported.
struct Recurring {
  std::vector<StorageId> worst;
  const ModelPass* pass = nullptr;
  Bytes bytes;
  std::vector<EarlyFree> frees;

  void add(const Analysis& analysis, const ModelPass& where, std::vector<StorageId> storages) {
    const Bytes total = total_of(analysis, storages);
    if (total <= bytes) return;
    bytes = total;
    pass = &where;
    worst = std::move(storages);
  }
};

void find_needless_graphs(const Analysis& analysis, const std::vector<ModelPass>& passes,
                          FindingList& found) {
  const Dataflow& flow = analysis.flow;
  const pb::Trace& trace = analysis.program.trace();
  Recurring fault;
  for (const ModelPass& pass : passes) {
    const auto is_used = [&](StorageId one) {
      return flow[one].is_unpacked && flow[one].born > pass.begin;
    };
    const bool was_cut_short = pass.is_training && !ran_to_its_end(trace.outcome());
    const bool may_be_used =
        std::ranges::none_of(pass.saved,
                             [&](StorageId one) { return flow[one].born > pass.begin; }) &&
        analysis.simulator.summary().has_backward;
    if (was_cut_short || may_be_used || std::ranges::any_of(pass.saved, is_used)) continue;
    std::vector<StorageId> needless;
    for (const StorageId storage : pass.saved) {
      if (flow[storage].let_go == flow[storage].freed || flow[storage].is_unpacked) continue;
      needless.push_back(storage);
      fault.frees.push_back({storage, std::max(flow[storage].let_go, flow[storage].last_use)});
    }
    fault.add(analysis, pass, std::move(needless));
  }
  if (!matters(analysis, fault.bytes)) return;
  found.push_back(
      {"gradients-on", fault.bytes, calling_line(trace, *fault.pass),
       fmt::format("{} runs with gradients on, and no backward pass follows: autograd saves {} "
                   "for nothing.",
                   fault.pass->is_training ? "A forward pass" : "Validation",
                   to_string(fault.bytes)),
       "Run it under `torch.no_grad()` or `torch.inference_mode()`.", std::move(fault.frees)});
}

// Made for the pass before, of no further use, and freed only when this one has returned.
void note_leftovers(const Analysis& analysis, const ModelPass& before, const ModelPass& pass,
                    Recurring& outputs) {
  const Dataflow& flow = analysis.flow;
  const auto made = flow.program().storages().born_between(before.begin, pass.begin);
  std::vector<StorageId> stale(made.begin(), made.end());
  std::ranges::copy_if(before.inputs, std::back_inserter(stale),
                       [&](StorageId one) { return flow[one].born < before.begin; });
  const auto& returned = before.results->storages();
  // Results that are all kept are collected on purpose, or else reported as growth.
  const auto is_replaced = [&](const StorageFacts& one) {
    const int next = pass.end + (pass.end - before.end);
    return one.freed > pass.end &&
           one.freed < std::min(next, analysis.program.trace().events_size());
  };
  std::erase_if(stale, [&](StorageId storage) {
    const StorageFacts& tensor = flow[storage];
    const bool is_of_pass = tensor.born < before.end || tensor.saved_until != 0 ||
                            std::ranges::count(returned, index_of(storage)) > 0 ||
                            (tensor.shape != nullptr && tensor.shape->requires_grad());
    return tensor.is_state() || tensor.shape == nullptr || tensor.last_use > pass.begin ||
           !is_replaced(tensor) || !is_of_pass ||
           analysis.categories.of(storage) == Category::kWeightCasts;
  });
  for (const StorageId storage : stale) outputs.frees.push_back({storage, pass.begin});
  outputs.add(analysis, pass, std::move(stale));
}

void find_stale_outputs(const Analysis& analysis, const std::vector<ModelPass>& passes,
                        FindingList& found) {
  Recurring fault;
  std::map<std::uint32_t, const ModelPass*> last;
  for (const ModelPass& pass : passes) {
    const ModelPass* before = std::exchange(last[pass.module], &pass);
    if (before != nullptr) note_leftovers(analysis, *before, pass, fault);
  }
  if (!matters(analysis, fault.bytes)) return;
  std::vector<StorageId> in_graph = fault.worst;
  std::erase_if(in_graph,
                [&](StorageId one) { return analysis.flow[one].let_go > fault.pass->end; });
  const std::string graph = in_graph.empty()
                                ? ""
                                : fmt::format(", of which its graph keeps {}, such as {}",
                                              to_string(total_of(analysis, in_graph)),
                                              shape_of(analysis, largest_of(analysis, in_graph)));
  found.push_back(
      {"stale-outputs", fault.bytes, calling_line(analysis.program.trace(), *fault.pass),
       fmt::format("The last pass's output is alive all through the next: {}{}.",
                   to_string(fault.bytes), graph),
       "`del` the outputs before the model is called again, or make the step a function.",
       std::move(fault.frees)});
}

void find_stale_gradients(const Analysis& analysis, const std::vector<ModelPass>& passes,
                          FindingList& found) {
  const Dataflow& flow = analysis.flow;
  std::vector<StorageId> gradients;
  std::vector<StorageId> alive;
  std::ranges::copy_if(flow.storages(), std::back_inserter(gradients), [&](StorageId one) {
    // Those that are views of DDP's buckets cannot be freed.
    return flow[one].role == pb::Role::GRADIENT && flow[one].born > passes.front().begin;
  });
  Recurring fault;
  auto next = gradients.begin();
  for (const int step_end : analysis.program.step_ends()) {
    const auto pass = std::ranges::upper_bound(passes, step_end, {}, &ModelPass::begin);
    if (pass == passes.end() || pass->saved.empty()) continue;
    for (; next != gradients.end() && flow[*next].born < step_end; ++next) alive.push_back(*next);
    std::erase_if(alive, [&](StorageId one) { return flow[one].freed < pass->end; });
    for (const StorageId storage : alive) {
      if (flow[storage].last_use < pass->begin) fault.frees.push_back({storage, pass->begin});
    }
    fault.add(analysis, *pass, alive);
  }
  if (!matters(analysis, fault.bytes)) return;
  found.push_back({"stale-gradients", fault.bytes,
                   calling_line(analysis.program.trace(), *fault.pass),
                   fmt::format("The last step's gradients are alive all through the forward "
                               "pass: {}.",
                               to_string(fault.bytes)),
                   "Call `optimizer.zero_grad(set_to_none=True)` before the forward pass.",
                   std::move(fault.frees)});
}

}  // namespace

void check_passes(const Analysis& analysis, FindingList& found) {
  std::vector<ModelPass> passes;
  for (const ModuleCall& call : analysis.program.models().calls()) {
    passes.push_back(pass_of(analysis.program, call));
  }
  // A CUDA graph reads and writes its tensors unseen, and needs them to stay.
  if (passes.empty() || analysis.program.has(pb::Event::kCapture)) return;
  find_needless_graphs(analysis, passes, found);
  find_stale_outputs(analysis, passes, found);
  find_stale_gradients(analysis, passes, found);
}

}  // namespace vramcast
