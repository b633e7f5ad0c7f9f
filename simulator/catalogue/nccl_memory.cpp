#include "simulator/catalogue/nccl_memory.h"

#include <algorithm>
#include <bit>

namespace vramcast {
namespace {

constexpr std::int64_t kMebibyte = std::int64_t{1} << 20;
constexpr std::int64_t kDriverPage = 2 * kMebibyte;  // each allocation takes whole ones
constexpr std::int64_t kMostChannels = 64;
constexpr std::int64_t kHopperCapability = 90;
constexpr std::int64_t kBlackwellCapability = 100;

struct Channels {
  std::int64_t of_collectives, for_each_peer, made;
};

std::int64_t usual_channels(const Communicator& one, const Card& card, bool uses_nvlink,
                            bool spans_machines) {
  if (one.ranks == 1) return kMostChannels;
  if (!uses_nvlink) return 4;
  if (card.compute_capability < kAmpere) return 12;
  if (spans_machines) return 16;  // two for each network card
  return card.compute_capability >= kBlackwellCapability ? 32 : 24;
}

// src/graph/connect.cc and paths.cc
Channels channels_of(const Communicator& one, const Card& card, bool uses_nvlink,
                     bool spans_machines) {
  const auto limit = [](int stated) {
    return stated > 0 ? std::min<std::int64_t>(stated, kMostChannels) : kMostChannels;
  };
  const std::int64_t collectives =
      std::min(std::max<std::int64_t>(usual_channels(one, card, uses_nvlink, spans_machines),
                                      one.settings.least_channels),
               limit(one.settings.most_channels));
  const auto of_peers = static_cast<std::int64_t>(std::bit_ceil(
      static_cast<std::uint64_t>(std::min(collectives, limit(one.settings.most_peer_channels)))));
  // The slowest peer decides.
  std::int64_t each = 2;
  if (uses_nvlink && !spans_machines) each = card.compute_capability >= kAmpere ? 32 : 4;
  return {collectives, std::min(each, of_peers), std::max(collectives, of_peers)};
}

// Of one channel, with both its ends: the buffers of the three protocols, and the sender's page.
std::int64_t connection_bytes(const Communicator::Settings& settings) {
  constexpr std::int64_t kOfShortMessages = 512 * 1024 + 4800 * 1024;
  const std::int64_t buffers =
      kOfShortMessages + (settings.buffer_bytes > 0 ? settings.buffer_bytes : 4 * kMebibyte);
  return (buffers / kDriverPage + 2) * kDriverPage;
}

}  // namespace

std::int64_t Machines::together(std::int64_t ranks, std::int64_t stride) const {
  const std::int64_t apart = std::max<std::int64_t>(stride, 1);
  return std::max<std::int64_t>(std::min((ranks_on_each + apart - 1) / apart, ranks), 1);
}

NcclBytes nccl_bytes(const Communicator& one, const Card& card, const Machines& machines) {
  // On an H100, the first communicator took 176 MiB more than each later one.
  constexpr std::int64_t kStackBytes = 682;
  const std::int64_t stacks =
      one.is_first ? kStackBytes * card.multiprocessors * card.threads_per_multiprocessor : 0;
  if (one.is_destroyed) return {stacks, stacks};

  const Communicator::Settings& settings = one.settings;
  const std::int64_t together = machines.together(one.ranks, one.stride);
  const bool spans = together < one.ranks;
  const bool uses_nvlink = machines.has_nvlink && together > 1 && !settings.without_peer_access;
  const Channels channels = channels_of(one, card, uses_nvlink, spans);
  // Three small tables for each channel, in src/channel.cc, and two for the whole.
  const std::int64_t tables = ((settings.without_pages ? 0 : 3 * channels.made) + 2) * kDriverPage;
  const std::int64_t made = stacks + tables;
  if (one.ranks == 1 || (settings.without_peer_access && !spans)) return {made, made + made / 8};

  const std::int64_t connection = connection_bytes(settings);
  const std::int64_t ring = one.has_ring ? channels.of_collectives * connection : 0;
  const std::int64_t tree =
      one.has_tree ? channels.of_collectives * connection * (one.ranks > 2 ? 2 : 1) : 0;
  const std::int64_t peers = one.peer_links * channels.for_each_peer * connection / 2;
  // src/transport/nvls.cc: 16 channels, each with a buffer each way for each GPU.
  const bool has_switch = uses_nvlink && card.compute_capability >= kHopperCapability &&
                          together > 2 && !settings.without_switch;
  const std::int64_t in_switch = has_switch && one.has_tree ? together * 32 * kMebibyte : 0;
  // Within one machine, NCCL seldom finds the tree the quickest.
  const std::int64_t all = made + ring + tree + peers + in_switch;
  return {spans || settings.connects_at_once ? all : all - tree, all + all / 4};
}

}  // namespace vramcast
