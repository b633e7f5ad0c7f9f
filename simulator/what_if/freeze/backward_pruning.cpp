// Goes through the trace from its end. The branches of a node's formula are not known by name: a
// statement goes if all that read its results have gone. One whose results nothing reads stays,
// since it was not there for the sake of a frozen parameter.

#include <algorithm>
#include <array>

#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

enum class Demand : std::uint8_t { kUnread, kLapsed, kWanted };

class BackwardPruning {
 public:
  explicit BackwardPruning(FreezePlan& plan)
      : plan_(plan),
        program_(plan.program),
        structure_(plan.structure),
        demands_(program_.allocations().size()),
        is_gone_(program_.calls().size()),
        keeps_work_(program_.calls().size()) {}

  void run() {
    find_gone_nodes();
    for (size_t index = program_.calls().size() - 1; index > 0; --index) {
      const auto id = static_cast<CallId>(index);
      if (structure_.is_statement(id)) {
        visit_statement(id);
      } else if (structure_.of(id).statement == CallId::kNone) {
        visit_scope(id);
      }
      if (!plan_.is_dropped(id) && !structure_.only_views(id)) {
        keeps_work_[index_of(program_.call(id).place.call)] = true;
      }
    }
    plan_.drop_nested_calls();
  }

 private:
  void find_gone_nodes() {
    const auto mark = [&](const Nesting& nesting) {
      if (program_.call(nesting.node).is(Trait::kStoresGradient))
        is_gone_[index_of(nesting.task)] = true;
    };
    for (const Declaration& one : program_.declarations()) {
      if (plan_.dropped_events[one.event] && one.kind == pb::Role::GRADIENT) {
        mark(structure_.at(one.event));
      }
    }
    // A step within the backward pass clears the gradient before the trace can name it.
    for (size_t id = 1; id < program_.calls().size(); ++id) {
      const Nesting& nesting = structure_.of(static_cast<CallId>(id));
      if (!plan_.dropped_calls[id] || nesting.node == CallId::kNone) continue;
      const Call& call = program_.calls()[id];
      for (const TensorUse& use : program_.tensors(call.begin->arguments())) {
        if (call.writes(use) && plan_.frozen.is_frozen(use)) mark(nesting);
      }
    }
    is_gone_[0] = false;
    for (size_t id = 1; id < program_.calls().size(); ++id) {
      if (plan_.flow.is_severed(structure_.of(static_cast<CallId>(id)).forward) ||
          is_gone_[index_of(program_.calls()[id].place.call)]) {
        is_gone_[id] = true;
      }
    }
  }

  void demand(std::uint32_t storage, Demand demand) {
    if (storage != 0) demands_[storage] = std::max(demands_[storage], demand);
  }

  void demand_arguments(CallId id) {
    const bool is_outside = structure_.of(id).task == CallId::kNone;
    for (const std::uint32_t storage : program_.call(id).begin->arguments().storages()) {
      const bool lapses = plan_.is_dropped(id) || (is_outside && plan_.is_orphan[storage]);
      demand(storage, lapses ? Demand::kLapsed : Demand::kWanted);
    }
  }

  [[nodiscard]] Demand demand_for_work(CallId id) const {
    const Call& call = program_.call(id);
    Demand most = Demand::kUnread;
    for (const TensorUse& use : program_.tensors(call.begin->arguments())) {
      // The model reads a frozen parameter still, but nothing may write to it.
      if (call.writes(use) && !plan_.frozen.is_frozen(use)) {
        most = std::max(most, demands_[index_of(use.storage)]);
      }
    }
    const auto [first, last] = structure_.made_in(id);
    for (size_t made = first; made < last; ++made) most = std::max(most, demands_[made]);
    return most;
  }

  // A custom function may compute what is not wanted, and a recomputation always does.
  [[nodiscard]] bool is_on_demand(CallId id) const {
    const Call& call = program_.call(id);
    const Nesting& nesting = structure_.of(id);
    if (nesting.task == CallId::kNone || call.begin->grad_enabled()) return false;
    return call.place.call == nesting.task ||
           (call.place.call == nesting.node &&
            program_.call(nesting.node).is(Trait::kGeneratedNode));
  }

  void visit_statement(CallId id) {
    const bool is_gone = is_gone_[index_of(id)];
    if (structure_.only_views(id)) return;
    if (is_gone || is_on_demand(id)) {
      const Demand demand = demand_for_work(id);
      if (demand == Demand::kLapsed || (is_gone && demand == Demand::kUnread)) plan_.drop(id);
      if (!plan_.is_dropped(id)) mask_results(id);
    }
    demand_arguments(id);
  }

  // A node stays, whatever its forward operator says, if something in it is wanted: it may hold a
  // recomputation, or lead to a tensor that the program made into a leaf.
  void visit_scope(CallId id) {
    const Call& call = program_.call(id);
    const Nesting& nesting = structure_.of(id);
    if (id == nesting.task && plan_.is_dropped(nesting.own_node)) is_gone_[index_of(id)] = true;
    const bool is_node = id == nesting.node;
    const bool is_unlinked = is_node && call.is(Trait::kGeneratedNode) &&
                             plan_.flow.inputs(nesting.forward) == GradientFlow::Inputs::kUntracked;
    const auto& given = call.begin->arguments().storages();
    const bool has_lapsed =
        is_unlinked && !given.empty() &&
        std::ranges::all_of(given, [&](auto one) { return demands_[one] == Demand::kLapsed; });
    if ((is_gone_[index_of(id)] || has_lapsed) && !keeps_work_[index_of(id)]) plan_.drop(id);
    if (!is_unlinked) demand_arguments(id);
  }

  void mask_results(CallId id) {
    const Call& call = program_.call(id);
    if (!call.is(Trait::kMasksResults)) return;
    std::vector<StorageId> unwanted;
    std::vector<bool> omitted(
        entry(program_.trace().values(), call.results->values()).items_size());
    for (const TensorUse& result : program_.tensors(*call.results)) {
      if (demands_[index_of(result.storage)] != Demand::kLapsed ||
          index_of(result.storage) < structure_.made_in(id).first) {
        continue;
      }
      omitted[result.position] = true;
      unwanted.push_back(result.storage);
      plan_.drop_allocation(result.storage);
    }
    if (unwanted.empty()) return;
    drop_work_for(id, unwanted, omitted);
    plan_.omissions[id].results = std::move(omitted);
  }

  void drop_work_for(CallId whole, const std::vector<StorageId>& unwanted,
                     const std::vector<bool>& omitted) {
    const auto is_unwanted = [&](std::uint32_t storage) {
      return std::ranges::count(unwanted, StorageId{storage}) > 0;
    };
    bool awaits_kernel = false;
    for (int i = structure_.of(whole).begin_event + 1; i < program_.call(whole).end_event; ++i) {
      if (program_.place(i).call != whole) continue;
      const pb::Event& event = program_.trace().events(i);
      if (event.has_operator_begin()) {
        const CallId part = structure_.call_at(i);
        const auto& results = program_.call(part).results->storages();
        if (!results.empty() && std::ranges::all_of(results, is_unwanted)) plan_.drop(part);
      } else if (event.library_call().convolution() != 0) {
        const pb::ConvolutionProblem& problem =
            entry(program_.trace().convolutions(), event.library_call().convolution()).problem();
        const size_t result =
            problem.direction() == pb::ConvolutionProblem::BACKWARD_FILTER ? 1 : 0;
        plan_.dropped_events[i] = awaits_kernel = result < omitted.size() && omitted[result];
        if (awaits_kernel) plan_.drop_allocation(StorageId{event.library_call().workspace()});
      } else if (event.has_kernel()) {
        plan_.dropped_events[i] = std::exchange(awaits_kernel, false);
      }
    }
  }

  FreezePlan& plan_;
  const Program& program_;
  const CallStructure& structure_;
  std::vector<Demand> demands_;   // by storage, from all that comes later
  std::vector<bool> is_gone_;     // by call: a node that is no longer made, or within its task
  std::vector<bool> keeps_work_;  // by call
};

}  // namespace

void prune_backward(FreezePlan& plan) { BackwardPruning(plan).run(); }

}  // namespace vramcast
