#include "simulator/what_if/checkpoint/regions.h"

#include <algorithm>

namespace vramcast {

class Regions::Survey {
 public:
  Survey(Regions& found, const CallTree& tree, const Selection& selection,
         const std::vector<StorageFacts>& facts)
      : found_(found),
        tree_(tree),
        selection_(selection),
        facts_(facts),
        unreleased_(facts.size()),
        returned_by_(facts.size()) {}

  void read(int i) {
    const pb::Event& event = tree_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kThread:
        thread_ = &threads_[event.thread()];
        return;
      case pb::Event::kModuleBegin:
        return begin_module(i, event.module_begin());
      case pb::Event::kModuleEnd:
        return end_module(i);
      case pb::Event::kOperatorBegin:
        for (const SaveId id : found_.unpacked_by(event.operator_begin())) last_read_[id] = i;
        for (const StorageId id : written_by(tree_, event.operator_begin())) {
          returned_by_[index_of(id)] = RegionId::kNone;
        }
        return capture(event.operator_begin().arguments());
      case pb::Event::kSaved:
        return save(i, event.saved());
      case pb::Event::kSavedReleased:
        return release(i, event.saved_released());
      default:
        return;
    }
  }

 private:
  struct Thread {
    std::vector<RegionId> calls;  // of modules; kNone for one that is not checkpointed
    RegionId innermost = RegionId::kNone;
  };

  Region& region(RegionId id) { return found_.regions_[static_cast<size_t>(id)]; }

  bool offloads() { return region(thread_->innermost).treatment == Treatment::kOffload; }

  SaveId add(const Save& save) {
    found_.saves_.push_back(save);
    return static_cast<SaveId>(found_.saves_.size() - 1);
  }

  void begin_module(int i, const pb::ModuleBegin& call) {
    capture(call.arguments());
    const auto selected = selection_.find(i);
    if (selected == selection_.end()) return thread_->calls.push_back(RegionId::kNone);
    const int last = tree_.trace().events_size();
    if (selected->second.first == i) {
      found_.event_regions_[i] = static_cast<RegionId>(found_.regions_.size());
      found_.regions_.push_back(
          {call.module(), i, last, selected->second.treatment, {}, thread_->innermost});
    }
    const RegionId id = found_.event_regions_[i] = found_.event_regions_[selected->second.first];
    Region& run = region(id);
    Member& member = run.members.emplace_back(Member{i, last});
    for (const TensorUse& input : tree_.tensors(call.arguments())) {
      if (input.storage == StorageId::kNone || run.treatment == Treatment::kOffload) continue;
      if (returned_by_[index_of(input.storage)] == id) {
        member.handed.push_back(input.storage);
      } else {
        run.inputs.push_back(add({input, i, run.parent}));
      }
    }
    run.end = last;
    thread_->calls.push_back(thread_->innermost = id);
  }

  void end_module(int i) {
    const RegionId id = found_.event_regions_[i] = thread_->calls.back();
    thread_->calls.pop_back();
    if (id == RegionId::kNone) return;
    region(id).end = region(id).members.back().end = i;
    thread_->innermost = region(id).parent;
    for (const std::uint32_t result : tree_.trace().events(i).module_end().storages()) {
      returned_by_[result] = id;
    }
  }

  // What the program holds to the end needs no keeping, a cached cast is made again, and FSDP
  // gathers its weights again.
  void capture(const pb::Operands& arguments) {
    if (thread_->innermost == RegionId::kNone || offloads()) return;
    for (const std::uint32_t index : arguments.storages()) {
      const StorageFacts& facts = facts_[index];
      if (index == 0 || facts.let_go == tree_.trace().events_size() || facts.is_cached_cast() ||
          facts.is_weight) {
        continue;
      }
      const auto storage = static_cast<StorageId>(index);
      const auto is_it = [&](SaveId input) { return found_.at(input).tensor.storage == storage; };
      for (RegionId id = thread_->innermost; tree_.allocation(storage).event < region(id).begin;
           id = region(id).parent) {
        std::vector<StorageId>& captured = region(id).captured;
        if (std::ranges::none_of(region(id).inputs, is_it) &&
            std::ranges::find(captured, storage) == captured.end()) {
          captured.push_back(storage);
        }
      }
    }
  }

  // With no node to tell when it is read, as for the inputs of the program's own checkpoints, a
  // tensor is kept.
  void save(int i, const pb::Saved& saved) {
    const std::vector<TensorUse> tensors = tree_.tensors(saved.tensor());
    if (tensors.empty() || tensors[0].storage == StorageId::kNone) return;
    CallId call = tree_.place(i).call;
    while (call != CallId::kNone && !tree_.call(call).begin->has_sequence()) {
      call = tree_.call(call).place.call;
    }
    const bool has_node = call != CallId::kNone;
    const bool stays = !has_node || (offloads() && facts_[index_of(tensors[0].storage)].is_weight);
    const SaveId id = add({tensors[0], i, stays ? RegionId::kNone : thread_->innermost});
    found_.event_saves_[i] = id;
    unreleased_[index_of(tensors[0].storage)].push_back(id);
    if (has_node) found_.by_sequence_[tree_.call(call).begin->sequence()].push_back(id);
  }

  [[nodiscard]] int last_read(SaveId id) const {
    const auto found = last_read_.find(id);
    return found == last_read_.end() ? 0 : found->second;
  }

  // The event names only a storage. A node lets go just after it has run, and the nodes of a graph
  // that is dropped go from the last to the first.
  void release(int i, std::uint32_t storage) {
    std::vector<SaveId>& pending = unreleased_[storage];
    if (pending.empty()) return;
    const auto chosen = std::max_element(pending.rbegin(), pending.rend(), [&](SaveId a, SaveId b) {
      return last_read(a) < last_read(b);
    });
    const SaveId id = found_.event_saves_[i] = *chosen;
    pending.erase(std::next(chosen).base());
    // The backward pass used it, in a node that its number did not lead to.
    const Place& place = tree_.place(i);
    if (last_read(id) == 0 && place.phase == pb::BACKWARD && place.call != CallId::kNone) {
      found_.saves_[static_cast<size_t>(id)].owner = RegionId::kNone;
    }
  }

  Regions& found_;
  const CallTree& tree_;
  const Selection& selection_;
  const std::vector<StorageFacts>& facts_;
  std::vector<std::vector<SaveId>> unreleased_;  // by storage
  std::vector<RegionId> returned_by_;            // by storage, until it is written to
  std::unordered_map<SaveId, int> last_read_;    // events
  std::unordered_map<std::uint32_t, Thread> threads_;
  Thread* thread_ = &threads_[0];
};

Selection select_calls(const pb::Trace& trace, const ModuleSet& modules) {
  Selection selection;
  for (int i = 0; i < trace.events_size(); ++i) {
    const pb::Event& event = trace.events(i);
    if (event.has_module_begin() && modules.contains(event.module_begin().module())) {
      selection[i] = {i};
    }
  }
  return selection;
}

Regions::Regions(const CallTree& tree, const Selection& selection,
                 const std::vector<StorageFacts>& facts)
    : trace_(tree.trace()),
      event_regions_(trace_.events_size()),
      event_saves_(trace_.events_size()) {
  Survey survey(*this, tree, selection, facts);
  for (int i = 0; i < trace_.events_size(); ++i) survey.read(i);
}

std::span<const SaveId> Regions::unpacked_by(const pb::OperatorBegin& call) const {
  if (!call.has_sequence() ||
      entry(trace_.operators(), call.operator_()).kind() != pb::Operator::BACKWARD_NODE) {
    return {};
  }
  const auto found = by_sequence_.find(call.sequence());
  return found == by_sequence_.end() ? std::span<const SaveId>() : found->second;
}

}  // namespace vramcast
