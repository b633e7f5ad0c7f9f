#include "simulator/what_if/checkpoint/regions.h"

#include <algorithm>

#include "program/saves.h"

namespace vramcast {

class Regions::Survey {
 public:
  Survey(Regions& found, const Program& program, const Selection& selection)
      : found_(found),
        program_(program),
        selection_(selection),
        facts_(program.storages()),
        returned_by_(program.allocations().size()) {}

  void read(int i) {
    const pb::Event& event = program_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kThread:
        thread_ = &threads_[event.thread()];
        return;
      case pb::Event::kModuleBegin:
        return begin_module(i, event.module_begin());
      case pb::Event::kModuleEnd:
        return end_module(i);
      case pb::Event::kOperatorEnd:
        if (thread_->function != nullptr && thread_->function->end == i)
          end_member(i, thread_->innermost, std::exchange(thread_->function, nullptr)->results);
        return;
      case pb::Event::kOperatorBegin:
        begin_function(i);
        for (const StorageId id : program_.written_by(event.operator_begin())) {
          returned_by_[index_of(id)] = RegionId::kNone;
        }
        return capture(event.operator_begin().arguments());
      case pb::Event::kSaved:
        return save(i, event.saved());
      case pb::Event::kSavedReleased:
        return release(i);
      default:
        return;
    }
  }

 private:
  struct Thread {
    std::vector<RegionId> calls;  // of modules; kNone for one that is not checkpointed
    RegionId innermost = RegionId::kNone;
    const FunctionCall* function = nullptr;  // the member that is open, if it is one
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
    begin_member(i, selected->second, call.module(), program_.tensors(call.arguments()));
    thread_->calls.push_back(thread_->innermost);
  }

  void begin_function(int i) {
    const auto selected = selection_.find(i);
    if (selected == selection_.end()) return;
    thread_->function = &selected->second.function.value();
    begin_member(i, selected->second, program_.place(i).module, thread_->function->arguments);
  }

  void begin_member(int i, const SelectedCall& selected, std::uint32_t module,
                    std::span<const TensorUse> arguments) {
    const int last = program_.trace().events_size();
    if (selected.first == i) {
      found_.event_regions_[i] = static_cast<RegionId>(found_.regions_.size());
      found_.regions_.push_back({module, i, last, selected.treatment, {}, thread_->innermost});
    }
    const RegionId id = found_.event_regions_[i] = found_.event_regions_[selected.first];
    Region& run = region(id);
    Member& member =
        run.members.emplace_back(Member{i, last, selected.function.has_value(), selected.until});
    for (const TensorUse& input : arguments) {
      if (input.storage == StorageId::kNone || run.treatment == Treatment::kOffload) continue;
      member.given.push_back(input.storage);
      if (returned_by_[index_of(input.storage)] == id) {
        member.handed.push_back(input.storage);
      } else {
        run.inputs.push_back(add({input, i, run.parent}));
      }
    }
    run.end = last;
    thread_->innermost = id;
  }

  void end_module(int i) {
    const RegionId id = thread_->calls.back();
    thread_->calls.pop_back();
    if (id != RegionId::kNone)
      end_member(i, id, program_.trace().events(i).module_end().storages());
  }

  void end_member(int i, RegionId id, const auto& results) {
    found_.event_regions_[i] = id;
    region(id).end = region(id).members.back().end = i;
    thread_->innermost = region(id).parent;
    for (const auto result : results) returned_by_[static_cast<size_t>(result)] = id;
  }

  // What the program holds to the end needs no keeping, a cached cast is made again, and FSDP
  // gathers its weights again.
  void capture(const pb::Operands& arguments) {
    if (thread_->innermost == RegionId::kNone || offloads()) return;
    for (const std::uint32_t index : arguments.storages()) {
      const StorageFacts& facts = facts_[index];
      if (index == 0 || facts.let_go == program_.trace().events_size() || facts.is_cached_cast() ||
          facts.serves_as_weight()) {
        continue;
      }
      const auto storage = static_cast<StorageId>(index);
      const auto is_it = [&](SaveId input) { return found_.at(input).tensor.storage == storage; };
      for (RegionId id = thread_->innermost; program_.allocation(storage).event < region(id).begin;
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
    const SavedTensor* own = program_.saves().at(i);
    if (own == nullptr) return;
    const TensorUse tensor = program_.first_tensor(saved.tensor());
    const bool has_node = own->saver != CallId::kNone;
    const bool stays = !has_node || (offloads() && facts_[tensor.storage].serves_as_weight());
    const SaveId id = add({tensor, i, stays ? RegionId::kNone : thread_->innermost});
    found_.event_saves_[i] = id;
    if (has_node) found_.by_sequence_[program_.call(own->saver).begin->sequence()].push_back(id);
  }

  void release(int i) {
    const SavedTensor* saved = program_.saves().at(i);
    if (saved == nullptr) return;
    const SaveId id = found_.event_saves_[i] = found_.event_saves_[saved->event];
    // The backward pass used it, in a node that its number did not lead to.
    const Place& place = program_.place(i);
    if (saved->last_read == 0 && place.phase == pb::BACKWARD && place.call != CallId::kNone) {
      found_.saves_[static_cast<size_t>(id)].owner = RegionId::kNone;
    }
  }

  Regions& found_;
  const Program& program_;
  const Selection& selection_;
  const Storages& facts_;
  std::vector<RegionId> returned_by_;  // by storage, until it is written to
  std::unordered_map<std::uint32_t, Thread> threads_;
  Thread* thread_ = &threads_[0];
};

const Member& Region::member_at(int event) const {
  return *std::prev(std::ranges::upper_bound(members, event, {}, &Member::begin));
}

Selection select_calls(const Program& program, const ModuleSet& modules) {
  Selection selection;
  for (const ModuleCall& call : program.module_calls()) {
    if (modules.contains(call.module)) selection[call.begin] = {call.begin};
  }
  return selection;
}

Regions::Regions(const Program& program, const Selection& selection)
    : trace_(program.trace()),
      event_regions_(trace_.events_size()),
      event_saves_(trace_.events_size()) {
  Survey survey(*this, program, selection);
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
