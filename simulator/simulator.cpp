#include "simulator/simulator.h"

#include <algorithm>

#include "base/input_error.h"
#include "simulator/traced_gpu.h"

namespace vramcast {
namespace {

const pb::Trace& with_allocations(const pb::Trace& trace, const TraceSummary& summary) {
  if (summary.allocations + summary.failed_allocations > 0) return trace;
  if (trace.provenance().source() == pb::Provenance::PROFILE) {
    throw InputError(
        "the profile holds no GPU memory events; profile with profile_memory=True, or record a "
        "full trace with `trace run`. `trace info` shows what it does hold");
  }
  if (trace.provenance().source() == pb::Provenance::SNAPSHOT) {
    throw InputError(
        "the snapshot holds no GPU allocation; call torch.cuda.memory._record_memory_history() "
        "before the program makes them");
  }
  throw InputError("the trace holds no GPU allocation: the program ended ({}) before making one",
                   ending_name(trace.outcome()));
}

}  // namespace

Simulator::Simulator(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes changes)
    : changes_(std::move(changes)),
      summary_(summarize(trace)),
      program_(with_allocations(trace, summary_)),
      inputs_(program_),
      lowered_(lower(program_)),
      sizer_(program_, lowered_, oracle, changes_),
      plan_(plan_allocator(trace, allocator_release(traced().software().pytorch()), std::nullopt)),
      as_recorded_(settle_release()) {}

// A snapshot does not name its PyTorch, but shows by its addresses how that broke ties.
ReplayResult Simulator::settle_release() {
  if (traced().source() != pb::Provenance::SNAPSHOT) return replay_as_recorded(nullptr);
  plan_.release.ties_by_age = false;
  ReplayResult by_address = replay_as_recorded(nullptr);
  if (by_address.same_address == by_address.compared) return by_address;
  plan_.release.ties_by_age = true;
  ReplayResult by_age = replay_as_recorded(nullptr);
  plan_.release.ties_by_age = by_age.same_address > by_address.same_address;
  return plan_.release.ties_by_age ? by_age : by_address;
}

ReplayResult Simulator::replay_as_recorded(ReplayLog* log) {
  const pb::Device& device = traced().device();
  const Bytes capacity(device.capacity_bytes());
  const bool limited = !is_imported() && (device.enforced() || !device.is_virtual());
  const Room room = {
      limited ? capacity - Bytes(device.unavailable_bytes()) : kUnlimitedRoom.available,
      capacity > Bytes() ? std::optional(capacity) : std::nullopt};
  SizedRequests sized = sizer_.as_recorded();
  if (!lowered_.connections.empty()) {
    sized = with_connections(std::move(sized), gpu_of(device), std::nullopt, traced().world());
  }
  return replay(program_.trace(), lowered_, sized.sizes,
                {.room = room,
                 .allocator = plan_,
                 .timing = is_imported() ? Timing::kLate : Timing::kEarly,
                 .inherits = !program_.trace().starting_segments().empty(),
                 .refuses_as_recorded = is_imported(),
                 .log = log});
}

Bytes Simulator::replayed_reserved() const {
  Bytes most;
  for (const DevicePeaks& peaks : as_recorded_.devices) most = std::max(most, peaks.reserved);
  return most;
}

double Simulator::replay_gap() const {
  const pb::Outcome& outcome = program_.trace().outcome();
  const auto replayed = static_cast<double>(replayed_reserved().count());
  if (!outcome.has_peak_reserved_bytes() || replayed == 0) return 0;
  return static_cast<double>(outcome.peak_reserved_bytes()) / replayed - 1;
}

const BatchAnalysis* Simulator::growth_for(const Scenario& scenario) {
  if (part_of(scenario.batch) == traced().batch()) return nullptr;
  require_batch();
  return &sizer_.batch_analysis();
}

void Simulator::require_batch() {
  require_full_trace(traced(), "another batch size");
  if (can_change_batch()) return;
  const std::int64_t batch = traced().batch();
  std::string cause = fmt::format("no nn.Module in it was given a batch of {}", batch);
  if (batch == 0) cause = "it does not know its own batch size";
  if (batch_may_be_length_)
    cause = fmt::format(
        "the {} that was taken for its batch size changes from step to step, as a sequence's "
        "length would",
        batch);
  throw InputError(
      "the trace cannot be scaled to another batch size, because {}. Check --bs of `trace run`, or "
      "put {{bs}} in its command, as in `trace run --bs 32 -- python train.py -b {{bs}}`",
      cause);
}

SizedRequests Simulator::sized_for(const Scenario& scenario, Effort effort) {
  growth_for(scenario);
  return with_connections(sizer_.size(*scenario.gpu, part_of(scenario.batch),
                                      other_sizes(program_.trace(), scenario.sizes), effort),
                          *scenario.gpu, scenario.nodes, world());
}

SizedRequests Simulator::with_connections(SizedRequests sized, const Gpu& gpu,
                                          std::optional<std::int64_t> nodes,
                                          std::int64_t ranks) const {
  sized.nccl = size_connections(program_.trace(), lowered_, gpu.card,
                                machines_of(gpu, nodes, traced(), ranks), ranks);
  sized.sizes.connections = sized.nccl.changes;
  return sized;
}

// On a real card, part of what NCCL takes shows only in what the card lacked. On another card, that
// cannot be told from other processes' memory, and all of it is kept.
Bytes Simulator::outside_of(const Scenario& scenario) const {
  const pb::Ranks& ranks = program_.trace().ranks();
  const Bytes bytes =
      ranks.own() == 0 ? taken_by_strays(scenario, traced(), ranks.strays()) : Bytes();
  const pb::Device& device = traced().device();
  if (device.is_virtual() || is_imported() || scenario.is_as_traced || traced().world() == 0 ||
      !lowered_.connections.empty()) {
    return bytes;
  }
  const Bytes lacked = Bytes(device.unavailable_bytes()) - gpu_of(device).context;
  return bytes + std::max(lacked - scenario.loaded.bytes, Bytes());
}

JobSize Simulator::size_of(const Scenario& scenario) {
  const BatchAnalysis* growth = growth_for(scenario);
  const auto batch = static_cast<double>(part_of(scenario.batch));
  return {growth, growth == nullptr ? 1 : batch / static_cast<double>(traced().batch()), 1};
}

TimedStep Simulator::time_step(const Scenario& scenario, const SizedRequests& sized,
                               double spilled) {
  JobSize size = size_of(scenario);
  // Laws tell how large the storages are, and not the shapes that a kernel's time depends on.
  const bool has_shapes = size.growth == nullptr || size.growth->found_batch();
  if (!has_shapes || !other_sizes(program_.trace(), scenario.sizes).empty()) return {};
  size.world = world();
  size.storages = sized.sizes.storages;
  return timer_.time_step(scenario, size, spilled);
}

std::vector<double> Simulator::seconds_by_call(const Scenario& scenario) {
  return timer_.seconds_by_call(*scenario.gpu, size_of(scenario));
}

std::optional<std::string> with_expandable_segments(const Simulator& simulator,
                                                    const Scenario& scenario) {
  const AllocatorRelease release = allocator_release(simulator.traced().software().pytorch());
  const AllocatorPlan now =
      plan_allocator(simulator.program().trace(), release, scenario.allocator_settings);
  if (!release.knows("expandable_segments") || now.settings.back().expandable ||
      !now.unread.empty()) {
    return std::nullopt;
  }
  return now.text + (now.text.empty() ? "" : ",") + "expandable_segments:True";
}

}  // namespace vramcast
