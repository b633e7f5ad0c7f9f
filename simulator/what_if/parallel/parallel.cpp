#include <algorithm>

#include "base/input_error.h"
#include "simulator/what_if/parallel/strategies.h"

namespace vramcast {
namespace {

// Gathering from the ranks, or sharing out the optimizer's work, takes memory by their number.
bool depends_on_world(const Call& call) {
  if (call.place.phase == pb::SETUP || !call.is(Trait::kCollective)) return false;
  return !call.is(Trait::kCollectiveInPlace) || call.place.phase == pb::OPTIMIZER;
}

bool is_plain_ddp(const Program& program) {
  const auto& modules = program.trace().modules();
  return std::ranges::find(modules, "DistributedDataParallel", &pb::Module::class_name) !=
             modules.end() &&
         std::ranges::none_of(program.calls(), depends_on_world);
}

void require_wrappable(const Program& program) {
  if (program.models().trained().empty()) {
    throw BeyondRewriting("--parallel wraps a module that is trained, and this trace calls none");
  }
  if (program.backward().has_updates()) {
    throw BeyondRewriting(
        "--parallel is not modelled for an optimizer that steps in backward; choose another with "
        "--optimizer");
  }
}

}  // namespace

bool spread_over_gpus(Change& change) {
  if (!change.asked.world) return false;
  const Parallelism kind = change.asked.strategy();
  const pb::Trace& trace = change.program.trace();
  const std::int32_t traced_world = trace.provenance().world();
  const bool has_several = change.program.uses_other_devices();
  if (!change.asked.parallel && change.asked.gpus() == traced_world) return false;
  const bool keeps_share =
      !trace.provenance().recipe().is_batch_global() && !trace.ranks().has_strays();
  if (kind == Parallelism::kDdp && traced_world > 0 && !has_several && keeps_share &&
      is_plain_ddp(change.program)) {
    change.notes.world = change.asked.gpus();
    change.notes.notes.push_back(
        {{DoubtId::kDdp,
          fmt::format("the trace is already of DDP, on {}; a rank needs the same on {}",
                      traced_world, change.asked.gpus()),
          ErrorBound::moves_nothing()}});
    return false;
  }
  if (traced_world > 0 && !change.asked.parallel) {
    throw BeyondRewriting(
        "the trace is already distributed, and what a rank needs depends on --world");
  }
  if (traced_world > 0 || has_several) {
    throw BeyondRewriting(
        "--parallel starts from one process on the first GPU, and this trace is {}",
        has_several ? "on other devices" : "already distributed");
  }
  // With one device, DataParallel only calls its module.
  if (kind == Parallelism::kDataParallel && change.asked.gpus() == 1) return false;

  require_wrappable(change.program);
  if (kind == Parallelism::kDataParallel) {
    wrap_in_data_parallel(change);
    return true;
  }
  change.out().trace().mutable_provenance()->set_world(
      static_cast<std::int32_t>(change.asked.gpus()));
  (kind == Parallelism::kDdp ? wrap_in_ddp : shard_fully)(change);
  return true;
}

}  // namespace vramcast
