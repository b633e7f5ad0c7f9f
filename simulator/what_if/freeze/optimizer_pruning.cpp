// An optimizer's work is told apart by dataflow alone, so that any optimizer will do, and so will
// a GradScaler or the clipping of gradients.

#include <algorithm>

#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

// Each position of its lists is a computation of its own.
bool works_by_position(const Call& call) {
  return call.is(Trait::kForeach) || call.is(Trait::kFused);
}

class OptimizerPruning {
 public:
  explicit OptimizerPruning(FreezePlan& plan)
      : plan_(plan), program_(plan.program), still_trains_(program_.allocations().size()) {}

  void run() {
    read_roles();
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_allocate()) follow_counterpart(event.allocate());
      const CallId id = plan_.structure.call_at(i);
      if (event.has_operator_begin() && plan_.structure.is_statement(id)) visit(id);
    }
  }

 private:
  void read_roles() {
    for (const Declaration& one : program_.declarations()) {
      if (!one.is_for_parameter()) continue;
      const bool is_frozen = plan_.frozen.is_frozen(one.parameter);
      (is_frozen ? plan_.is_orphan : still_trains_)[index_of(one.tensor.storage)] = true;
      plan_.dropped_events[one.event] = is_frozen;
    }
    // One storage may hold the gradients of many parameters, as a bucket does.
    for (size_t id = 0; id < still_trains_.size(); ++id) {
      if (id == 0 || still_trains_[id]) plan_.is_orphan[id] = false;
    }
    still_trains_[0] = false;
  }

  void follow_counterpart(const pb::Allocate& request) {
    const auto storage = static_cast<StorageId>(++allocated_);
    const Allocation& allocation = program_.allocation(storage);
    const bool is_from_repeats =
        request.like() != 0 && program_.place(allocation.event).call == CallId::kNone;
    if (!is_from_repeats || !plan_.is_orphan[request.like()]) return;
    plan_.is_orphan[allocated_] = true;
    plan_.drop_allocation(storage);
  }

  // A closure runs the model within the step, and that still uses the frozen parameters.
  [[nodiscard]] bool is_in_step(CallId id) const {
    const Call& call = program_.call(id);
    const Nesting& nesting = plan_.structure.of(id);
    return call.place.phase == pb::OPTIMIZER && !call.begin->grad_enabled() &&
           call.place.module == 0 &&
           (nesting.task == CallId::kNone ||
            program_.call(nesting.node).is(Trait::kStoresGradient));
  }

  [[nodiscard]] bool is_absent(const TensorUse& use) const {
    return plan_.is_orphan[index_of(use.storage)] || (in_step_ && plan_.frozen.is_frozen(use));
  }

  [[nodiscard]] bool is_trained(const TensorUse& use) const {
    return still_trains_[index_of(use.storage)] ||
           (plan_.frozen.is_parameter(use) && !is_absent(use));
  }

  void visit(CallId id) {
    const Call& call = program_.call(id);
    in_step_ = is_in_step(id);
    if (!in_step_ && plan_.structure.of(id).task != CallId::kNone) return;
    const std::vector<TensorUse> arguments = program_.tensors(call.begin->arguments());
    const std::vector<TensorUse> results = program_.tensors(*call.results);
    const auto absent = [&](const TensorUse& use) { return is_absent(use); };
    const auto trained = [&](const TensorUse& use) { return is_trained(use); };
    const bool takes_absent = std::ranges::any_of(arguments, absent);
    if (takes_absent && works_by_position(call) && trim_lists(id, arguments, results)) return;

    // What mixes both kinds, such as the norm of all gradients, is still computed.
    const bool is_mixed = std::ranges::any_of(arguments, trained) ||
                          std::ranges::any_of(results, trained) || call.place.module != 0 ||
                          (!in_step_ && call.place.phase == pb::FORWARD);
    if (!is_mixed && (takes_absent || std::ranges::any_of(results, absent))) return drop(id);
    if (std::ranges::any_of(arguments, trained)) mark_made(id, still_trains_);
  }

  void mark_made(CallId id, std::vector<bool>& marks) const {
    const auto [first, last] = plan_.structure.made_in(id);
    for (size_t made = first; made < last; ++made) marks[made] = true;
  }

  void drop(CallId id) {
    plan_.drop(id);
    mark_made(id, plan_.is_orphan);
  }

  // Returns whether some positions go and others stay.
  bool trim_lists(CallId id, const std::vector<TensorUse>& arguments,
                  const std::vector<TensorUse>& results) {
    const Call& call = program_.call(id);
    const auto in_first = [&](const TensorUse& use) { return use.position == 0; };
    const auto length = static_cast<size_t>(std::ranges::count_if(arguments, in_first));
    std::vector<bool> omitted(length);
    for (auto list = arguments.begin(); list != arguments.end();) {
      const auto end = std::find_if(list, arguments.end(), [&](const TensorUse& use) {
        return use.position != list->position;
      });
      for (size_t i = 0; i < length && static_cast<size_t>(end - list) == length; ++i) {
        if (is_absent(*(list + static_cast<std::ptrdiff_t>(i)))) omitted[i] = true;
      }
      list = end;
    }
    const auto count = static_cast<size_t>(std::ranges::count(omitted, true));
    if (count == 0 || count == length) return false;

    for (size_t i = 0; i < length && results.size() == length; ++i) {
      if (!omitted[i]) still_trains_[index_of(results[i].storage)] = true;
    }
    const size_t first_made = plan_.structure.made_in(id).first;
    for (size_t i = 0; i < length && results.size() == length; ++i) {
      const size_t storage = index_of(results[i].storage);
      if (storage < first_made || still_trains_[storage]) continue;
      plan_.is_orphan[storage] = true;
      plan_.drop_allocation(results[i].storage);
    }
    still_trains_[0] = false;
    drop_parts(id, call.end_event);
    plan_.omissions[id].items = std::move(omitted);
    return true;
  }

  // The calls that allocate each result, or on the slow path do each position's work.
  void drop_parts(CallId whole, int end_event) {
    for (size_t id = index_of(whole) + 1; id < program_.calls().size(); ++id) {
      const Call& part = program_.calls()[id];
      if (plan_.structure.of(static_cast<CallId>(id)).begin_event > end_event) return;
      if (part.place.call != whole) continue;
      std::vector<TensorUse> tensors = program_.tensors(part.begin->arguments());
      program_.append_tensors(*part.results, tensors);
      if (std::ranges::any_of(tensors, [&](const TensorUse& use) { return is_absent(use); }) &&
          std::ranges::none_of(tensors, [&](const TensorUse& use) { return is_trained(use); })) {
        plan_.drop(static_cast<CallId>(id));
      }
    }
  }

  FreezePlan& plan_;
  const Program& program_;
  std::vector<bool> still_trains_;  // by storage: as is_orphan, for the other parameters
  size_t allocated_ = 0;
  bool in_step_ = false;
};

}  // namespace

void prune_optimizer(FreezePlan& plan) { OptimizerPruning(plan).run(); }

}  // namespace vramcast
