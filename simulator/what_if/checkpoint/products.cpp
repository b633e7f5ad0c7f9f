#include "simulator/what_if/checkpoint/products.h"

#include <algorithm>

#include "job/plan_rules.h"

namespace vramcast {

std::vector<bool> kept_products(const Program& program) {
  const std::vector<Call>& calls = program.calls();
  std::vector<bool> kept(calls.size());
  std::vector<bool> is_within(calls.size());
  for (size_t id = 1; id < calls.size(); ++id) {
    const auto parent = static_cast<size_t>(calls[id].place.call);
    const std::string& name = calls[id].op->name();
    // Autocast calls the same operator again, once it has cast the arguments.
    if (kept[parent] && calls[parent].op->name() == name) kept[parent] = false;
    is_within[id] = kept[parent] || is_within[parent];
    kept[id] = !is_within[id] && std::ranges::count(kKeptProducts, name) > 0;
  }
  return kept;
}

std::optional<StorageId> sum_made_apart(const Program& program, int begin) {
  const pb::OperatorBegin& call = program.trace().events(begin).operator_begin();
  const CallId parent = program.place(begin).call;
  const OperatorFacts& own = program.facts_of(call.operator_());
  if (parent == CallId::kNone || call.arguments().storages().empty() || !own.is(Trait::kAdds) ||
      !own.is(Trait::kInPlace)) {
    return std::nullopt;
  }
  if (!program.call(parent).is(Trait::kLinearLayer) &&
      !program.call(parent).is(Trait::kMathAttention)) {
    return std::nullopt;
  }
  return StorageId{call.arguments().storages(0)};
}

}  // namespace vramcast
