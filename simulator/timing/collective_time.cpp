#include "simulator/timing/collective_time.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "simulator/timing/links_toml.h"

namespace vramcast {
namespace {

using Collected = CollectiveWork::Kind;

// In a ring each rank passes on all but its own part, and for an all-reduce does so twice.
double share_on_link(Collected kind, double ranks) {
  if (kind == Collected::kAllReduce) return 2 * (1 - 1 / ranks);
  return kind == Collected::kGather ? 1 - 1 / ranks : 1;
}

double steps_in_ring(Collected kind, double ranks) {
  if (kind == Collected::kExchange || kind == Collected::kSend) return 1;
  return (kind == Collected::kAllReduce ? 2 : 1) * (ranks - 1);
}

// Over one kind of link.
struct Leg {
  double waiting = 0, moving = 0;
};

Leg leg_over(const LinkConstants::Link& link, double steps, double moving, double starts) {
  return {link.base + steps * link.hop,
          moving + std::min(moving * link.slower, starts * link.start)};
}

}  // namespace

Links links_of(const Gpu& gpu, const Machines& machines, std::optional<double> network) {
  constexpr double kOfItsSlot = 25.0 / 32;  // 200 Gbit/s in PCI Express 4, and 400 in 5
  constexpr std::int64_t kFirstWithSwitch = 90;
  const auto cards = static_cast<double>(machines.has_nvlink ? machines.ranks_on_each : 1);
  return {
      .machines = machines,
      .rate = gpu.rates.peer_link,
      .has_peer_access = machines.has_nvlink || gpu.card.name.find("GeForce") == std::string::npos,
      .adds_in_switch = machines.has_nvlink && gpu.card.compute_capability >= kFirstWithSwitch,
      .network = network.value_or(cards * gpu.rates.host_link * kOfItsSlot)};
}

LinkConstants parse_link_constants(std::string_view toml) {
  const toml::table file = toml::parse(toml);
  LinkConstants constants = {.switch_share = file["switch"]["share"].value<double>().value()};
  for (size_t i = 0; i < LinkConstants::kNames.size(); ++i) {
    const auto read = [&](const char* key) {
      return file[LinkConstants::kNames.at(i)][key].value_or(0.0);
    };
    constants.links.at(i) = {read("base_us") / 1e6, read("hop_us") / 1e6, read("share"),
                             read("ends"),          read("slower"),       read("start_us") / 1e6};
  }
  return constants;
}

const LinkConstants& link_constants() {
  static const LinkConstants constants = parse_link_constants(kLinksToml);
  return constants;
}

LinkConstants::Kind kind_of_link(const Links& links, std::int64_t together) {
  constexpr std::int64_t kOnOneSocket = 4;
  constexpr double kFourthGeneration = 32e9;
  constexpr double kThirdNvlink = 300e9;
  constexpr double kFourthNvlink = 450e9;
  if (links.machines.has_nvlink) {
    if (links.rate <= kThirdNvlink) return LinkConstants::kNvlink3;
    return links.rate <= kFourthNvlink ? LinkConstants::kNvlink4 : LinkConstants::kNvlink5;
  }
  if (!links.has_peer_access) return LinkConstants::kThroughHost;
  if (together <= kOnOneSocket) return LinkConstants::kPcie;
  return links.rate > kFourthGeneration ? LinkConstants::kAcrossSockets5
                                        : LinkConstants::kAcrossSockets;
}

double collective_seconds(const CollectiveWork& work, const Links& links,
                          const LinkConstants& constants) {
  if (work.ranks < 2) return 0;
  const auto ranks = static_cast<double>(work.ranks);
  const double bytes = work.bytes * share_on_link(work.kind, ranks);
  if (links.stated) {
    const LinkConstants::Link& quickest = constants.links[LinkConstants::kNvlink4];
    return quickest.base + bytes / *links.stated;
  }
  const std::int64_t count = links.machines.together(work.ranks, work.stride);
  const auto together = static_cast<double>(count);
  const double machines = std::ceil(ranks / together);
  constexpr double kMostInRing = 4;
  const bool in_switch =
      links.adds_in_switch && work.kind == Collected::kAllReduce && together > kMostInRing;
  const bool is_exchange = work.kind == Collected::kExchange;
  const double at_home = is_exchange ? (together - 1) / (ranks - 1) : 1;

  Leg within;
  if (count > 1) {
    const LinkConstants::Link& link = constants.links.at(kind_of_link(links, count));
    const double steps = steps_in_ring(work.kind, together);
    const double share = in_switch ? constants.switch_share : link.share / (1 + link.ends / steps);
    within = leg_over(link, steps, bytes * at_home / (links.rate * share), 1);
  }
  Leg between;
  if (machines > 1) {
    const LinkConstants::Link& link = constants.links[LinkConstants::kNetwork];
    // A short all-reduce goes up and down a tree, as does a gather with one rank on each machine.
    const double ring = steps_in_ring(work.kind, machines);
    const bool has_tree = work.kind == Collected::kAllReduce || count == 1;
    const double steps = has_tree ? std::min(ring, 2 * std::log2(machines)) : ring;
    double sent = in_switch ? work.bytes * share_on_link(work.kind, machines) : bytes;
    if (is_exchange) sent *= (1 - at_home) * together;
    // The machine's other groups use its network at the same time.
    const double rate =
        links.network * together / static_cast<double>(links.machines.ranks_on_each);
    between = leg_over(link, steps, sent / (rate * link.share), steps);
  }
  return within.waiting + between.waiting + std::max(within.moving, between.moving);
}

}  // namespace vramcast
