#pragma once

// The machines that a scenario's ranks are on.

#include <algorithm>

#include "proto/trace.pb.h"
#include "simulator/catalogue/nccl_memory.h"
#include "simulator/scenario.h"

namespace vramcast {

// With no --nodes, each is of the traced size, or has up to 8 GPUs if the traced job had only one.
inline Machines machines_of(const Gpu& gpu, std::optional<std::int64_t> nodes,
                            const pb::Provenance& traced, std::int64_t world) {
  constexpr std::int64_t kUsualNode = 8;
  const auto shared = [](std::int64_t ranks, std::int64_t among) {
    return std::max<std::int64_t>((ranks + among - 1) / among, 1);
  };
  std::int64_t each = std::max<std::int64_t>(kUsualNode, traced.node_ranks());
  if (traced.node_ranks() > 0 && traced.node_ranks() < traced.world()) each = traced.node_ranks();
  if (traced.recipe().nodes() > 0) each = shared(traced.world(), traced.recipe().nodes());
  if (nodes) each = shared(world, *nodes);
  // One process has all its GPUs in one machine.
  const bool is_one_process = traced.world() == 0;
  return {gpu.has_nvlink(), is_one_process ? kMostDevices : std::min(each, world)};
}

// Those of the trace, for as many ranks as share the first machine in the scenario.
inline pb::Ranks::Strays strays_in(const Scenario& scenario, const pb::Provenance& traced,
                                   pb::Ranks::Strays strays) {
  if (!scenario.nodes || strays.processes() == 0 || traced.node_ranks() < 2) return strays;
  const std::int64_t now =
      machines_of(*scenario.gpu, scenario.nodes, traced, traced.world()).ranks_on_each - 1;
  const std::int64_t then = traced.node_ranks() - 1;
  const std::int64_t processes = (strays.processes() * now + then - 1) / then;
  strays.set_bytes(strays.bytes() / strays.processes() * processes);
  strays.set_processes(static_cast<std::int32_t>(processes));
  return strays;
}

// What they take of the first GPU, with a context for each process.
inline Bytes taken_by_strays(const Scenario& scenario, const pb::Provenance& traced,
                             const pb::Ranks::Strays& recorded) {
  const pb::Ranks::Strays strays = strays_in(scenario, traced, recorded);
  return Bytes(strays.bytes()) + scenario.context().times(strays.processes());
}

}  // namespace vramcast
