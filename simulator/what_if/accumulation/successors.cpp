#include "simulator/what_if/accumulation/successors.h"

#include <algorithm>
#include <tuple>

namespace vramcast {
namespace {

using Making = std::tuple<const pb::Operator*, std::uint32_t, std::uint32_t, pb::Phase>;

// Those that outlive the pass, by where they were made.
std::map<Making, std::vector<StorageId>> survivors(const Program& program, const Pass& pass) {
  std::map<Making, std::vector<StorageId>> found;
  const auto& all = program.allocations();
  for (auto one =
           std::ranges::lower_bound(all.begin() + 1, all.end(), pass.begin, {}, &Allocation::event);
       one != all.end() && one->event < pass.end; ++one) {
    if (one->free_event < pass.end) continue;
    const Origin origin = program.origin(one->event);
    const Place& place = program.place(one->event);
    found[{origin.op, origin.stack, place.module,
           one->event < pass.forward ? pb::INPUT : place.phase}]
        .push_back(static_cast<StorageId>(one - all.begin()));
  }
  return found;
}

}  // namespace

std::map<StorageId, StorageId> successors(const Program& program, const Pass& before,
                                          const Pass& pass) {
  std::map<StorageId, StorageId> pairs;
  std::map<Making, std::vector<StorageId>> later = survivors(program, pass);
  for (const auto& [site, earlier] : survivors(program, before)) {
    const std::vector<StorageId>& replacements = later[site];
    size_t next = 0;
    for (const StorageId storage : earlier) {
      const int freed = program.allocation(storage).free_event;
      if (freed >= pass.begin && freed < pass.end && next < replacements.size()) {
        pairs[storage] = replacements[next++];
      }
    }
  }
  return pairs;
}

}  // namespace vramcast
