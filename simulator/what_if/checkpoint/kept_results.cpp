#include "simulator/what_if/checkpoint/kept_results.h"

#include "simulator/what_if/checkpoint/products.h"

namespace vramcast {

void KeptResults::offer(RegionId region, CallId call, int begin) {
  if (is_product_.empty()) is_product_ = kept_products(program_);
  if (!is_product_[static_cast<size_t>(call)]) return;
  Kept& kept = kept_[region][begin] = {program_.call(call).end_event, begin};
  for (int i = begin; i < kept.end; ++i) {
    const pb::Event& event = program_.trace().events(i);
    if (event.has_kernel() || event.has_allocate()) kept.worked = i;
  }
  for (const std::uint32_t id : program_.call(call).results->storages()) {
    if (id == 0 || program_.allocations()[id].event < begin) continue;
    counts_.pin(kept.results.emplace_back(StorageId{id}, out_.bound(StorageId{id})).second);
  }
}

void KeptResults::drop_after(RegionId region, int event) {
  const auto found = kept_.find(region);
  if (found == kept_.end()) return;
  std::erase_if(found->second, [&](const auto& one) {
    if (one.second.worked < event) return false;
    unpin(one.second);
    return true;
  });
}

void KeptResults::unpin(const Kept& kept) {
  for (const auto& [old, storage] : kept.results) counts_.unpin(storage);
}

}  // namespace vramcast
