#include "simulator/batch/batch_seeds.h"

#include <algorithm>
#include <set>

#include "proto/failed_requests.h"

namespace vramcast {
namespace {

// The storages that the program cuts into pieces of a size that it names. `chunk` names a count.
std::set<StorageId> split_by_size(const CallTree& tree) {
  std::set<StorageId> storages;
  for (const Call& call : tree.calls()) {
    if (call.op->name() != "aten::split" || call.place.call != CallId::kNone ||
        call.place.module != 0 || argument(*call.op, tree.arguments(call), "dim").integer() != 0) {
      continue;
    }
    for (const TensorUse& use : tree.tensors(call.begin->arguments())) storages.insert(use.storage);
  }
  return storages;
}

}  // namespace

BatchSeeds find_batch_seeds(const CallTree& tree) {
  const pb::Trace& trace = tree.trace();
  const std::int64_t batch = trace.provenance().batch();
  const std::set<StorageId> split = split_by_size(tree);
  BatchSeeds seeds;
  for (int i = end_of_probing(trace); i < trace.events_size(); ++i) {
    const pb::Event& event = trace.events(i);
    if (event.has_role() && event.role().kind() == pb::Role::BATCH_INPUT) {
      const TensorUse input = tree.tensors(event.role().tensors())[0];
      (split.contains(input.storage) ? seeds.likely : seeds.sure)
          .push_back({input, {event.role().batch_dimension(), 1, batch}});
    }
    const Place& place = tree.place(i);
    if (!event.has_module_begin() || place.module != 0 || place.phase == pb::BACKWARD) continue;
    for (const TensorUse& input : tree.tensors(event.module_begin().arguments())) {
      if (input.storage == StorageId::kNone || input.tensor->sizes().empty()) continue;
      const std::int64_t samples = input.tensor->sizes(0);
      if (samples > 0) seeds.likely.push_back({input, {0, 1, samples}});
      break;
    }
  }
  // If nothing has to do with the stated batch size, that size is more likely wrong.
  const auto is_related = [&](const BatchSeed& seed) {
    return seed.batch.extent % batch == 0 || batch % seed.batch.extent == 0;
  };
  if (seeds.sure.empty() && std::ranges::none_of(seeds.likely, is_related)) return {};
  return seeds;
}

}  // namespace vramcast
