#include "simulator/batch/batch_seeds.h"

#include <algorithm>
#include <set>

#include "proto/batch_parts.h"

namespace vramcast {
namespace {

// The storages that the program cuts into pieces of a size that it names. `chunk` names a count.
std::set<StorageId> split_by_size(const Program& program) {
  std::set<StorageId> storages;
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kSplitsBySize) || call.place.call != CallId::kNone ||
        call.place.module != 0 ||
        argument(*call.op, program.arguments(call), "dim").integer() != 0) {
      continue;
    }
    for (const TensorUse& use : program.tensors(call.begin->arguments()))
      storages.insert(use.storage);
  }
  return storages;
}

}  // namespace

BatchSeeds find_batch_seeds(const Program& program) {
  const pb::Trace& trace = program.trace();
  const std::int64_t batch = trace.provenance().batch();
  const std::set<StorageId> split = split_by_size(program);
  // A model that is given parts has the whole's size only by chance, as a sequence's length.
  const bool is_whole = batch_parts(trace.provenance()) == 1;
  BatchSeeds seeds;
  const int first = program.end_of_probing();
  for (const Declaration& one : program.declarations()) {
    if (!is_whole || one.kind != pb::Role::BATCH_INPUT || one.event < first) continue;
    const int dimension = one.role->batch_dimension();
    // Before the first step, the tracer may have taken a trial's size for the batch's.
    const bool is_trial = trace.provenance().batch_inferred() &&
                          program.place(one.event).step == 1 &&
                          one.tensor.tensor->sizes(dimension) % batch != 0;
    if (is_trial) continue;
    (split.contains(one.tensor.storage) ? seeds.likely : seeds.sure)
        .push_back({one.tensor, {dimension, 1, batch}});
  }
  for (const ModuleCall& call : program.module_calls(first, trace.events_size())) {
    if (!call.is_outermost || call.phase == pb::BACKWARD) continue;
    for (const TensorUse& input : program.tensors(*call.arguments)) {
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
