#include "program/backward.h"

#include <algorithm>
#include <map>
#include <utility>

#include "program/call_structure.h"

namespace vramcast {

Backward::Backward(const Program& program) : program_(program) {
  find_nodes();
  find_arrivals();
}

bool Backward::has_updates() const {
  return std::ranges::any_of(nodes_, [&](const BackwardNode& node) {
    return program_.place(node.begin).phase == pb::BACKWARD &&
           program_.place(node.end).phase != pb::BACKWARD;
  });
}

void Backward::find_nodes() {
  const CallStructure& structure = program_.structure();
  for (size_t id = 1; id < program_.calls().size(); ++id) {
    const Call& task = program_.calls()[id];
    if (!task.is(Trait::kTask)) continue;
    const Nesting& nesting = structure.of(static_cast<CallId>(id));
    if (!nodes_.empty()) {
      BackwardNode& before = nodes_.back();
      if (nesting.begin_event < before.end) continue;
      before.is_last =
          !program_.events_of(pb::Event::kPhase, before.end, nesting.begin_event).empty();
    }
    const Call& node = program_.call(nesting.own_node);
    nodes_.push_back({.begin = nesting.begin_event,
                      .end = std::min(task.end_event, program_.trace().events_size() - 1),
                      .stores_gradient = node.is(Trait::kStoresGradient)});
    if (node.forward != CallId::kNone)
      nodes_.back().forward = program_.call(node.forward).end_event;
  }
}

void Backward::find_arrivals() {
  std::map<Address, const Weight*> parameters;
  for (const Model& model : program_.models().trained()) {
    for (const Weight* one : model.parameters) parameters[address_of(one->use)] = one;
  }
  std::map<const Weight*, StorageId> latest;
  for (const Declaration& one : program_.declarations()) {
    const auto found = parameters.find(address_of(one.parameter));
    const StorageId storage = one.tensor.storage;
    const CallId task = program_.structure().at(one.event).task;
    if (one.kind != pb::Role::GRADIENT || found == parameters.end() ||
        storage == StorageId::kNone || task == CallId::kNone) {
      continue;
    }
    const bool is_new = std::exchange(latest[found->second], storage) != storage &&
                        program_.place(program_.allocation(storage).event).phase == pb::BACKWARD;
    arrivals_.push_back({program_.call(task).end_event, found->second, one.tensor, is_new});
    announcements_.insert(one.event);
  }
  std::ranges::stable_sort(arrivals_, {}, &Arrival::event);
}

}  // namespace vramcast
