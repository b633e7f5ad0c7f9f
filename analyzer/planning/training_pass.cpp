#include "analyzer/planning/training_pass.h"

#include <algorithm>
#include <map>

#include "program/step_window.h"
#include "simulator/what_if/checkpoint/checkpoint.h"
#include "simulator/what_if/checkpoint/plan_calls.h"
#include "simulator/what_if/checkpoint/products.h"

namespace vramcast {
namespace {

struct RootCall {
  std::uint32_t model = 0;
  int begin = 0, end = 0;
  Bytes saved;
};

// In the step that is timed, the call of an outermost module that saves most. What all calls save
// is added up too.
RootCall fullest_call(const Analysis& analysis, const StepWindow& window,
                      std::map<std::uint32_t, Bytes>& saved_by_model) {
  const Program& program = analysis.program;
  RootCall best;
  int inside_until = -1;
  for (const ModuleCall& call : program.module_calls(window.begin, window.end)) {
    const std::uint32_t around = call.is_outermost ? call.module : program.place(call.begin).module;
    const bool is_model = unwrapped(program.trace(), around) == call.module &&
                          (call.is_outermost || around != call.module);
    if (!is_model || call.phase != pb::FORWARD || call.begin < inside_until) continue;
    inside_until = call.end;
    Bytes saved;
    for (const int event : program.events_of(pb::Event::kSaved, call.begin, call.end)) {
      for (const std::uint32_t id : program.trace().events(event).saved().tensor().storages()) {
        if (program.storages()[id].is_unpacked) saved += analysis.history.bytes_of(StorageId{id});
      }
    }
    if (saved > Bytes()) saved_by_model[call.module] += saved;
    if (saved > best.saved) best = {call.module, call.begin, call.end, saved};
  }
  return best;
}

std::vector<StorageId> distinct(const pb::Operands& operands) {
  std::vector<StorageId> storages;
  for (const std::uint32_t id : operands.storages()) {
    if (id != 0) storages.push_back(StorageId{id});
  }
  std::ranges::sort(storages);
  storages.erase(std::unique(storages.begin(), storages.end()), storages.end());
  return storages;
}

}  // namespace

class TrainingPass::Reader {
 public:
  Reader(const Analysis& analysis, TrainingPass& pass)
      : analysis_(analysis), program_(analysis.program), flow_(analysis.flow), pass_(pass) {}

  void read(const StepWindow& step) {
    pass_.tensors_.resize(program_.allocations().size());
    read_calls();
    read_levels();
    read_saves();
    read_tensors();
    read_seconds();
    const ModuleSet repeated = modules_called_in_backward(program_);
    const CallHazards hazards(analysis_, step);
    for (PassCall& call : pass_.calls) {
      const bool has_hooks = repeated.contains(call.module) || is_unit(call);
      call.hazard = has_hooks ? Hazard::kNone : hazards.of(call);
      call.can_plan = !has_hooks && call.hazard != Hazard::kWrittenAfter;
      call.can_repeat = call.can_plan && call.hazard == Hazard::kNone && !call.holds_unit;
    }
  }

 private:
  PassTensor& tensor(StorageId id) { return pass_.tensors_[index_of(id)]; }

  [[nodiscard]] bool is_unit(const PassCall& call) const {
    return is_sharded(entry(program_.trace().modules(), call.module));
  }

  void read_calls() {
    std::vector<size_t> open;
    std::map<std::uint32_t, int> counts;
    for (int i = pass_.begin + 1; i < pass_.end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_module_begin()) {
        const std::uint32_t module = event.module_begin().module();
        int unit = -1;
        for (const size_t outer : open) {
          if (is_unit(pass_.calls[outer])) unit = static_cast<int>(outer);
          pass_.calls[outer].holds_unit |= is_sharded(entry(program_.trace().modules(), module));
        }
        open.push_back(pass_.calls.size());
        pass_.calls.push_back({.module = module,
                               .ordinal = ++counts[module],
                               .begin = i,
                               .first = pass_.leaves(),
                               .depth = static_cast<int>(open.size()),
                               .unit = unit,
                               .arguments = distinct(event.module_begin().arguments())});
        for (const StorageId id : pass_.calls.back().arguments) {
          tensor(id).calls.push_back(static_cast<int>(open.back()));
        }
      } else if (event.has_module_end()) {
        PassCall& call = pass_.calls[open.back()];
        open.pop_back();
        if (call.first == pass_.leaves()) pass_.leaf_ends.push_back(i);
        call.end = i;
        call.last = pass_.leaves();
        call.results = distinct(event.module_end());
      }
    }
    for (PassCall& call : pass_.calls) call.is_only = counts[call.module] == 1;
  }

  // The event of the forward operator that a task of the backward pass is for; 0 if it has none.
  [[nodiscard]] int forward_event(CallId task) const {
    const CallId forward = flow_.calls().of(task).forward;
    return forward == CallId::kNone ? 0 : flow_.calls().of(forward).begin_event;
  }

  void read_levels() {
    const MemoryHistory& history = analysis_.history;
    const std::vector<Bytes> levels =
        history.total_of([](const HeldBlock& block) { return block.storage != StorageId::kNone; });
    std::vector<std::pair<int, int>> tasks;  // when each begins, and its slice
    for (size_t id = 1; id < program_.calls().size(); ++id) {
      const auto task = static_cast<CallId>(id);
      const int forward = flow_.calls().of(task).task == task ? forward_event(task) : 0;
      if (forward <= pass_.begin || forward >= pass_.end) continue;
      const int begin = flow_.calls().of(task).begin_event;
      tasks.emplace_back(begin, pass_.slice_of(forward));
      task_levels_.try_emplace(flow_.calls().operator_at(forward),
                               levels[history.moment_of(begin) - 1]);
      backward_end_ = program_.call(task).end_event;
    }
    backward_begin_ = tasks.empty() ? pass_.end : tasks.front().first;
    pass_.forward_peaks.resize(pass_.leaves() + 1);
    pass_.backward_peaks.resize(pass_.leaves() + 1);
    auto task = tasks.begin();
    for (MomentId i = history.moment_of(pass_.begin);
         i < std::ssize(levels) && history.at(i).event <= backward_end_; ++i) {
      const int event = history.at(i).event;
      while (task != tasks.end() && task->first <= event) ++task;
      Bytes& peak = task == tasks.begin() ? pass_.forward_peaks[pass_.slice_of(event)]
                                          : pass_.backward_peaks[std::prev(task)->second];
      peak = std::max(peak, levels[i]);
    }
  }

  void read_saves() {
    for (const int i : program_.events_of(pb::Event::kSaved, pass_.begin, pass_.end)) {
      for (const std::uint32_t id : program_.trace().events(i).saved().tensor().storages()) {
        const auto task = task_levels_.find(flow_.calls().operator_at(i));
        pass_.saves.push_back(
            {i, StorageId{id}, task == task_levels_.end() ? Bytes() : task->second});
        PassTensor& saved = tensor(StorageId{id});
        if (saved.first_save == 0) saved.first_save = i;
        saved.last_save = i;
      }
    }
  }

  void read_tensors() {
    const auto begin_of = [&](CallId op) { return flow_.calls().of(op).begin_event; };
    for (const StorageId id : flow_.storages()) {
      const StorageFacts& facts = flow_[id];
      if (facts.is_weight() || is_gathered(id) || facts.born > pass_.end ||
          facts.freed < pass_.begin)
        continue;
      PassTensor& own = tensor(id);
      own.bytes = analysis_.history.bytes_of(id);
      own.is_let_go = facts.let_go <= backward_begin_;
      for (const CallId op : flow_.writers(id)) {
        if (begin_of(op) < backward_end_) own.last_write = std::max(own.last_write, begin_of(op));
      }
      own.is_saved_elsewhere = std::ranges::any_of(flow_.savers(id), [&](CallId op) {
        return begin_of(op) < pass_.begin || begin_of(op) > pass_.end;
      });
    }
  }

  void read_seconds() {
    const std::vector<bool> products = kept_products(program_);
    std::vector<double> seconds = analysis_.simulator.seconds_by_call(analysis_.scenario);
    // With no rates for the card, the fewest kernels are the cheapest.
    constexpr double kAnyKernel = 1e-4;
    if (seconds.empty()) seconds.assign(program_.calls().size(), kAnyKernel);
    int product_end = 0;
    pass_.all_seconds_ = pass_.product_seconds_ = {0};
    for (int i = pass_.begin; i <= pass_.end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      const CallId call = flow_.calls().call_at(i);
      if (event.has_operator_begin() && products[index_of(call)]) {
        product_end = program_.call(call).end_event;
        for (const StorageId id : distinct(*program_.call(call).results)) {
          if (flow_[id].born > i) tensor(id).product_end = product_end;
        }
      }
      const double own = event.has_kernel() ? std::exchange(seconds[index_of(call)], 0) : 0;
      pass_.all_seconds_.push_back(pass_.all_seconds_.back() + own);
      pass_.product_seconds_.push_back(pass_.product_seconds_.back() + (i < product_end ? own : 0));
    }
  }

  [[nodiscard]] bool is_gathered(StorageId id) const {
    return analysis_.categories.of(id) == Category::kCommunication;
  }

  const Analysis& analysis_;
  const Program& program_;
  const Dataflow& flow_;
  TrainingPass& pass_;
  std::map<CallId, Bytes> task_levels_;  // by forward operator
  int backward_begin_ = 0, backward_end_ = 0;
};

std::optional<TrainingPass> TrainingPass::of(const Analysis& analysis) {
  const StepWindow step =
      step_window(analysis.program).value_or(StepWindow{0, analysis.program.trace().events_size()});
  TrainingPass pass;
  const RootCall root = fullest_call(analysis, step, pass.saved_by_model);
  if (root.model == 0) return std::nullopt;
  pass.model = root.model;
  pass.begin = root.begin;
  pass.end = root.end;
  Reader(analysis, pass).read(step);
  return pass;
}

int TrainingPass::slice_of(int event) const {
  return static_cast<int>(std::ranges::lower_bound(leaf_ends, event) - leaf_ends.begin());
}

double TrainingPass::seconds(int from, int to, bool with_products) const {
  const auto between = [&](const std::vector<double>& sums) {
    return sums[to - begin] - sums[from - begin];
  };
  return to <= from ? 0 : between(all_seconds_) - (with_products ? 0 : between(product_seconds_));
}

}  // namespace vramcast
