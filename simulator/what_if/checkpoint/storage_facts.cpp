#include "simulator/what_if/checkpoint/storage_facts.h"

#include <algorithm>

namespace vramcast {
namespace {

// Autocast switches itself off for the cast, so the operator that wanted it must tell.
bool is_under_autocast(const CallTree& tree, const Call& cast) {
  for (CallId id = cast.place.call; id != CallId::kNone; id = tree.call(id).place.call) {
    if (tree.call(id).begin->autocast_type() != 0) return true;
  }
  return false;
}

void note_cast(const CallTree& tree, const Call& call, int begin,
               const std::vector<bool>& is_parameter, std::vector<StorageFacts>& facts) {
  const auto& sources = call.begin->arguments().storages();
  if (sources.empty() || call.results->storages().empty() || !is_parameter[sources[0]]) return;
  const std::uint32_t copy = call.results->storages(0);
  if (copy == 0 || !is_under_autocast(tree, call)) return;
  facts[copy].cast_begin = begin;
  facts[copy].cast_end = call.end_event + 1;
}

void note_wholes(const CallTree& tree, const Call& call, std::vector<StorageFacts>& facts) {
  const auto is_known = [&](std::uint32_t id) { return id == 0 || facts[id].whole != nullptr; };
  if (std::ranges::all_of(call.results->storages(), is_known)) return;
  for (const TensorUse& use : tree.tensors(*call.results)) {
    const pb::Tensor*& whole = facts[index_of(use.storage)].whole;
    const Bytes bytes = Bytes(element_count(*use.tensor)).times(use.tensor->element_bytes());
    if (whole == nullptr && bytes == tree.allocation(use.storage).bytes) whole = use.tensor;
  }
}

}  // namespace

std::vector<StorageFacts> storage_facts(const CallTree& tree) {
  std::vector<StorageFacts> facts;
  for (const Allocation& allocation : tree.allocations()) facts.push_back({allocation.free_event});
  std::vector<bool> is_parameter(facts.size());
  size_t calls = 0;
  for (int i = 0; i < tree.trace().events_size(); ++i) {
    const pb::Event& event = tree.trace().events(i);
    if (event.has_unheld()) {
      facts[event.unheld()].let_go = std::min(facts[event.unheld()].let_go, i);
    } else if (event.has_role() && event.role().tensors().storages(0) != 0) {
      const std::uint32_t storage = event.role().tensors().storages(0);
      if (event.role().kind() == pb::Role::PARAMETER) is_parameter[storage] = true;
      facts[storage].is_buffer |= event.role().kind() == pb::Role::BUFFER;
      facts[storage].is_weight |= is_parameter[storage] || facts[storage].is_buffer;
    } else if (event.has_operator_begin()) {
      const Call& call = tree.calls()[++calls];
      for (const pb::Operands* operands : {&call.begin->arguments(), call.results}) {
        for (const std::uint32_t storage : operands->storages()) facts[storage].is_tensor = true;
      }
      note_wholes(tree, call, facts);
      if (call.op->name() == "fsdp::split_with_sizes_copy") {
        for (const StorageId id : written_by(tree, *call.begin))
          facts[index_of(id)].is_weight = true;
      }
      if (call.op->name() == "aten::_to_copy") note_cast(tree, call, i, is_parameter, facts);
    }
  }
  return facts;
}

std::vector<StorageId> written_by(const CallTree& tree, const pb::OperatorBegin& call) {
  const auto& parameters = entry(tree.trace().operators(), call.operator_()).parameters();
  std::vector<StorageId> written;
  if (std::ranges::none_of(parameters, &pb::Operator::Parameter::written)) return written;
  for (const TensorUse& use : tree.tensors(call.arguments())) {
    if (use.position < parameters.size() && parameters[use.position].written()) {
      written.push_back(use.storage);
    }
  }
  return written;
}

}  // namespace vramcast
