#include "program/updates.h"

#include <algorithm>
#include <set>

#include "program/call_structure.h"
#include "program/models.h"

namespace vramcast {
namespace {

// A closure goes through the other phases before step() returns.
std::vector<Update> spans_of(const Program& program) {
  std::vector<Update> updates;
  const int count = program.trace().events_size();
  constexpr int kNotBegun = -1;
  int begin = kNotBegun;
  bool is_stepping = false;
  for (int i = 0; i < count; ++i) {
    const pb::Event& event = program.trace().events(i);
    const Place& place = program.place(i);
    const bool ends_task = event.has_operator_end() && program.call(place.call).is(Trait::kTask);
    if (ends_task || event.has_module_end()) begin = kNotBegun;
    if (is_stepping && begin == kNotBegun && event.has_operator_begin() &&
        place.call == CallId::kNone)
      begin = i;
    if (!event.has_phase()) continue;
    if (event.phase() == pb::OPTIMIZER) is_stepping = true;
    if (event.phase() != pb::INPUT) continue;
    if (begin != kNotBegun) updates.push_back({begin, i});
    is_stepping = false;
    begin = kNotBegun;
  }
  return updates;
}

std::set<Address> read_in(const Program& program, const Update& update) {
  std::set<Address> read;
  for (const int i : program.events_of(pb::Event::kOperatorBegin, update.begin, update.end)) {
    // ZeRO sends each rank the parameters that the others have updated.
    const CallId id = program.structure().call_at(i);
    const Call& statement = program.call(program.structure().of(id).statement);
    if (program.structure().only_views(id) || statement.is(Trait::kCommunicates)) continue;
    for (const TensorUse& use :
         program.tensors(program.trace().events(i).operator_begin().arguments())) {
      read.insert(address_of(use));
    }
  }
  return read;
}

}  // namespace

std::vector<Update> updates_of(const Program& program) {
  std::vector<Update> updates = spans_of(program);
  std::vector<TensorUse> parameters;
  for (const Weight* one : program.models().parameters()) parameters.push_back(one->use);
  std::ranges::copy(program.models().loose_parameters(), std::back_inserter(parameters));
  // A sparse gradient is not declared, so state counts as a sign of one.
  std::set<Address> has_gradient;
  auto next = program.declarations().begin();
  for (Update& update : updates) {
    for (; next != program.declarations().end() && next->event < update.end; ++next) {
      if (next->is_for_parameter()) has_gradient.insert(address_of(next->parameter));
    }
    const std::set<Address> read = read_in(program, update);
    std::ranges::copy_if(
        parameters, std::back_inserter(update.parameters), [&](const TensorUse& one) {
          return read.contains(address_of(one)) && has_gradient.contains(address_of(one));
        });
  }
  return updates;
}

}  // namespace vramcast
