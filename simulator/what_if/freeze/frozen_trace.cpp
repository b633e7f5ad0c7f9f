#include <algorithm>

#include "program/saves.h"
#include "simulator/what_if/freeze/freeze_plan.h"
#include "simulator/what_if/reference_counts.h"

namespace vramcast {
namespace {

// Restates the arguments or results of a call.
class Restatement {
 public:
  // `lost` has a character for each tensor, which is not 0 if it no longer requires a gradient.
  Restatement(const std::string& lost, const pb::Operands& old) : lost_(lost), old_(old) {}

  pb::Values of(const pb::Values& values, const Omission& omission, bool are_results) {
    pb::Values made;
    size_t position = 0;
    for (const pb::Value& value : values.items()) {
      const bool is_omitted =
          are_results && position < omission.results.size() && omission.results[position];
      pb::Value* restated = made.add_items();
      take(value, omission.items, is_omitted ? nullptr : restated);
      ++position;
    }
    return made;
  }

  [[nodiscard]] const std::vector<std::uint32_t>& storages() const { return storages_; }

 private:
  // Only counts the tensors, if there is nothing to make.
  void take(const pb::Value& value, const std::vector<bool>& omitted, pb::Value* made) {
    if (value.has_list()) {
      const bool is_trimmed = static_cast<size_t>(value.list().items_size()) == omitted.size();
      pb::Values* list = made == nullptr ? nullptr : made->mutable_list();
      size_t index = 0;
      for (const pb::Value& item : value.list().items()) {
        const bool goes = (is_trimmed && omitted[index++]) || list == nullptr;
        take(item, {}, goes ? nullptr : list->add_items());
      }
      return;
    }
    const int tensor = value.has_tensor() ? next_++ : -1;
    if (made == nullptr) return;
    *made = value;
    if (tensor < 0) return;
    if (lost_[tensor] != 0) made->mutable_tensor()->set_requires_grad(false);
    storages_.push_back(old_.storages(tensor));
  }

  const std::string& lost_;
  const pb::Operands& old_;
  int next_ = 0;
  std::vector<std::uint32_t> storages_;
};

void clear_mask(const pb::Operator& op, const std::vector<bool>& omitted, pb::Values& arguments) {
  for (int i = 0; i < std::min(op.parameters_size(), arguments.items_size()); ++i) {
    if (op.parameters(i).name() != "output_mask" || !arguments.items(i).has_list()) continue;
    size_t result = 0;
    for (pb::Value& wanted : *arguments.mutable_items(i)->mutable_list()->mutable_items()) {
      if (result < omitted.size() && omitted[result++]) wanted.set_boolean(false);
    }
  }
}

class Writer {
 public:
  Writer(const FreezePlan& plan, TraceRewriter& out)
      : plan_(plan), program_(plan.program), out_(out), is_cast_(program_.allocations().size()) {
    for (const auto& [statement, cast] : plan.casts) is_cast_[index_of(cast.storage)] = true;
  }

  void run() {
    auto early = plan_.early_frees.begin();
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      for (; early != plan_.early_frees.end() && early->first <= i; ++early) {
        out_.free(out_.bound(early->second));
      }
      const pb::Event& event = program_.trace().events(i);
      if (event.has_operator_begin()) pass_over_stale_view(i);
      if (is_left_out(i)) continue;
      write(i);
      if (event.has_operator_begin()) repeat_casts(plan_.structure.call_at(i));
      if (event.has_operator_end()) let_go_of_casts(plan_.structure.call_at(i));
    }
  }

 private:
  // A formula's branch that has gone leaves behind the views that it took of its operands.
  void pass_over_stale_view(int event) {
    const CallId id = plan_.structure.call_at(event);
    if (!plan_.structure.is_statement(id) || !plan_.structure.only_views(id)) return;
    for (const std::uint32_t storage : program_.call(id).begin->arguments().storages()) {
      if (storage != 0 && !out_.is_alive(out_.bound(StorageId{storage}))) stale_views_[id] = true;
    }
  }

  // A PyTorch that keeps cuBLAS's workspace makes it with a thread's first product, whichever it
  // is.
  [[nodiscard]] bool is_kept_workspace(int event) const {
    const StorageId storage = out_.made_by(event);
    const Call& call = program_.call(program_.place(event).call);
    if (call.op->kind() != pb::Operator::DISPATCHED ||
        program_.allocation(storage).free_event <= call.end_event ||
        std::ranges::count(call.results->storages(), index_of(storage)) > 0) {
      return false;
    }
    for (int i = event; i < call.end_event; ++i) {
      const pb::Event& later = program_.trace().events(i);
      if (later.has_library_call()) return later.library_call().library() != pb::LibraryCall::CUDNN;
    }
    return false;
  }

  [[nodiscard]] bool is_left_out(int event) const {
    if (plan_.dropped_events[event]) return true;
    const CallId call = plan_.structure.call_at(event);
    if (!plan_.is_dropped(call) && !stale_views_.contains(plan_.structure.of(call).statement)) {
      return false;
    }
    switch (program_.trace().events(event).kind_case()) {
      case pb::Event::kAllocate:
        return !is_kept_workspace(event);
      case pb::Event::kOperatorBegin:
      case pb::Event::kOperatorEnd:
      case pb::Event::kFailedAllocation:
      case pb::Event::kKernel:
      case pb::Event::kLibraryCall:
      case pb::Event::kGuess:
        return true;
      default:
        return false;
    }
  }

  void write(int i) {
    const pb::Event& old = program_.trace().events(i);
    if (old.has_saved_released()) return release(i);
    if (old.has_unheld()) return note_unheld(i, StorageId{old.unheld()});
    pb::Event& made = out_.copy(i);
    switch (old.kind_case()) {
      case pb::Event::kOperatorBegin:
        return restate(i, old.operator_begin().arguments(),
                       *made.mutable_operator_begin()->mutable_arguments());
      case pb::Event::kOperatorEnd:
        return restate(i, old.operator_end().results(),
                       *made.mutable_operator_end()->mutable_results());
      case pb::Event::kModuleBegin:
        return restate(i, old.module_begin().arguments(),
                       *made.mutable_module_begin()->mutable_arguments());
      case pb::Event::kModuleEnd:
        return restate(i, old.module_end(), *made.mutable_module_end());
      case pb::Event::kRole:
        return restate(i, old.role().tensors(), *made.mutable_role()->mutable_tensors());
      case pb::Event::kSaved:
        restate(i, old.saved().tensor(), *made.mutable_saved()->mutable_tensor());
        saved_as_[i] = counts_.count(made);
        return;
      default:
        return;
    }
  }

  void restate(int event, const pb::Operands& old, pb::Operands& made) {
    uses_.clear();
    program_.append_tensors(old, uses_);
    std::string lost;
    for (const TensorUse& use : uses_) lost += plan_.flow.is_lost(use, event) ? '\1' : '\0';
    const pb::Event& own = program_.trace().events(event);
    const pb::Values& values = entry(program_.trace().values(), old.values());
    const CallId call = plan_.structure.call_at(event);
    const auto omission = own.has_operator_begin() || own.has_operator_end()
                              ? plan_.omissions.find(call)
                              : plan_.omissions.end();
    if (omission != plan_.omissions.end()) {
      Restatement restatement(lost, made);
      pb::Values restated = restatement.of(values, omission->second, own.has_operator_end());
      if (own.has_operator_begin()) {
        clear_mask(*program_.call(call).op, omission->second.results, restated);
      }
      made.set_values(out_.values(restated));
      made.mutable_storages()->Assign(restatement.storages().begin(), restatement.storages().end());
    } else if (lost.find('\1') != std::string::npos) {
      std::uint32_t& known = restated_[{old.values(), lost}];
      if (known == 0) known = out_.values(Restatement(lost, made).of(values, {}, false));
      made.set_values(known);
    }
  }

  // A node may hand on what it saved, as its result; the trace's own free then still holds.
  [[nodiscard]] bool may_die(StorageId storage, int event) const {
    return plan_.follows_holders[index_of(storage)] && event > plan_.last_read[index_of(storage)];
  }

  void note_unheld(int event, StorageId old) {
    if (is_cast_[index_of(old)]) return;
    if (may_die(old, event)) return counts_.let_go(out_.bound(old));
    counts_.report_unheld(out_.bound(old));
  }

  // A cast that is made for each of its uses has several storages in place of the one.
  void release(int event) {
    const SavedTensor* old = program_.saves().at(event);
    const auto saved = old == nullptr ? saved_as_.end() : saved_as_.find(old->event);
    if (saved == saved_as_.end()) return;
    const NewStorage storage = saved->second.storage;
    counts_.release(saved->second);
    if (counts_.is_unheld(storage) &&
        may_die(StorageId{program_.trace().events(event).saved_released()}, event)) {
      counts_.let_go(storage);
    }
  }

  void repeat_casts(CallId statement) {
    const auto [first, last] = plan_.casts.equal_range(statement);
    for (auto one = first; one != last; ++one) {
      const WeightCast& cast = one->second;
      if (!cast.is_repeated) continue;
      const int end = program_.call(cast.call).end_event;
      out_.pin_thread(out_.thread_of(plan_.structure.of(statement).begin_event));
      for (int i = plan_.structure.of(cast.call).begin_event; i <= end; ++i) {
        if (out_.thread_of(i) == out_.thread_of(end)) write(i);
      }
      out_.pin_thread(std::nullopt);
    }
  }

  void let_go_of_casts(CallId statement) {
    const auto [first, last] = plan_.casts.equal_range(statement);
    for (auto one = first; one != last; ++one) counts_.let_go(out_.bound(one->second.storage));
  }

  const FreezePlan& plan_;
  const Program& program_;
  TraceRewriter& out_;
  std::vector<bool> is_cast_;  // by old storage
  std::unordered_map<CallId, bool> stale_views_;
  ReferenceCounts counts_{out_};
  std::unordered_map<int, NewSave> saved_as_;  // by Saved event
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> restated_;
  std::vector<TensorUse> uses_;
};

}  // namespace

void write_frozen_trace(const FreezePlan& plan, TraceRewriter& out) { Writer(plan, out).run(); }

}  // namespace vramcast
