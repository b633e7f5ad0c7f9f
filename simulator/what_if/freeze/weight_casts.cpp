// Autocast caches the cast of a leaf that requires a gradient, until its block ends. A frozen
// weight is cast anew for each operator.

#include <algorithm>

#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

// The storage that autocast made from a frozen weight with this call, if it did.
StorageId cast_made_by(const FreezePlan& plan, CallId id) {
  const Call& call = plan.program.call(id);
  const Call& statement = plan.program.call(plan.structure.of(id).statement);
  if (!call.is(Trait::kMayConvert) || &statement == &call || !plan.flow.is_severed(id) ||
      statement.begin->autocast_type() == 0 || call.results->storages_size() != 1) {
    return StorageId::kNone;
  }
  const std::uint32_t cast = call.results->storages(0);
  const bool is_cast = plan.frozen.is_frozen(plan.program.first_tensor(call.begin->arguments())) &&
                       cast >= plan.structure.made_in(id).first &&
                       std::ranges::count(statement.results->storages(), cast) == 0;
  return is_cast ? StorageId{cast} : StorageId::kNone;
}

}  // namespace

void find_weight_casts(FreezePlan& plan) {
  struct Cached {
    CallId call = CallId::kNone;
    CallId last_statement = CallId::kNone;
  };
  std::vector<Cached> cache(plan.program.allocations().size());
  for (size_t index = 1; index < plan.program.calls().size(); ++index) {
    const auto id = static_cast<CallId>(index);
    const CallId statement = plan.structure.of(id).statement;
    if (plan.is_dropped(id) || statement == id || statement == CallId::kNone) continue;
    if (const StorageId cast = cast_made_by(plan, id); cast != StorageId::kNone) {
      cache[index_of(cast)] = {id, statement};
      plan.casts.emplace(statement, WeightCast{id, cast, false});
    }
    // A statement that is given the cast got it from autograd, and not from the cache.
    const auto& given = plan.program.call(statement).begin->arguments().storages();
    for (const std::uint32_t storage : plan.program.call(id).begin->arguments().storages()) {
      Cached& cached = cache[storage];
      if (cached.call == CallId::kNone || cached.last_statement == statement ||
          std::ranges::count(given, storage) > 0) {
        continue;
      }
      cached.last_statement = statement;
      // Arguments are cast from the last to the first.
      plan.casts.emplace_hint(plan.casts.lower_bound(statement), statement,
                              WeightCast{cached.call, StorageId{storage}, true});
    }
  }
}

}  // namespace vramcast
