#include <algorithm>

#include "program/storages.h"
#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

// By task. The engine lets go of a node's incoming gradients once it has fitted the outgoing ones,
// before it releases the saved tensors and adds to other gradients.
std::unordered_map<CallId, int> releases_of_inputs(const FreezePlan& plan) {
  std::unordered_map<CallId, int> releases;
  const Program& program = plan.program;
  for (int i = 0; i < program.trace().events_size(); ++i) {
    const CallId task = program.place(i).call;
    const CallId node = plan.structure.of(task).own_node;
    if (node == CallId::kNone || i < program.call(node).end_event) continue;
    const pb::Event& event = program.trace().events(i);
    if (event.has_saved_released() || event.has_operator_end() ||
        program.call(plan.structure.call_at(i)).is(Trait::kAdds)) {
      releases.try_emplace(task, i);
    }
  }
  return releases;
}

struct Readers {
  int held_until = 0;  // by those that stay
  bool lost_last = false;
};

std::vector<Readers> follow_readers(FreezePlan& plan) {
  const Program& program = plan.program;
  const std::unordered_map<CallId, int> releases = releases_of_inputs(plan);
  std::vector<Readers> all(program.allocations().size());
  for (size_t index = 1; index < program.calls().size(); ++index) {
    const auto id = static_cast<CallId>(index);
    const Nesting& nesting = plan.structure.of(id);
    const bool reads = nesting.statement == id && !plan.structure.only_views(id);
    if (!reads && nesting.node != id) continue;
    const Call& call = program.call(id);
    const auto release = releases.find(nesting.task);
    const int until = std::max(call.end_event + 1, release == releases.end() ? 0 : release->second);
    for (const std::uint32_t storage : call.begin->arguments().storages()) {
      Readers& readers = all[storage];
      readers.lost_last =
          plan.is_dropped(id) || (nesting.task == CallId::kNone && plan.is_orphan[storage]);
      if (readers.lost_last) continue;
      readers.held_until = std::max(readers.held_until, until);
      plan.last_read[storage] = std::max(plan.last_read[storage], call.end_event);
    }
  }
  return all;
}

}  // namespace

void shorten_gradient_lifetimes(FreezePlan& plan) {
  const Program& program = plan.program;
  const int event_count = program.trace().events_size();
  std::vector<Readers> all = follow_readers(plan);
  // What a backward pass saves for another one lives as long as its holders.
  for (const StorageId id : program.storages().ids()) {
    if (program.storages()[id].saved_until != 0) all[index_of(id)].lost_last = false;
  }
  for (size_t id = 1; id < all.size(); ++id) {
    const Allocation& allocation = program.allocations()[id];
    const Nesting& made = plan.structure.at(allocation.event);
    if (!all[id].lost_last || made.task == CallId::kNone) continue;
    // One that outlives the backward pass for another reason is held by the program, as by a hook.
    const bool dies_in_backward = allocation.free_event < event_count &&
                                  plan.structure.at(allocation.free_event).task != CallId::kNone;
    if (!dies_in_backward && !plan.is_orphan[id]) continue;
    const CallId maker = made.node != CallId::kNone ? made.node : made.task;
    const int until = std::max(all[id].held_until, program.call(maker).end_event);
    if (until < allocation.free_event) plan.early_frees.emplace(until, static_cast<StorageId>(id));
  }
}

}  // namespace vramcast
