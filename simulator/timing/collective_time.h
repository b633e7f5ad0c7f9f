#pragma once

// How long a collective takes. docs/step-time.md has the model, and links.toml its constants.

#include <array>
#include <optional>
#include <string_view>

#include "simulator/catalogue/gpu_catalogue.h"
#include "simulator/catalogue/nccl_memory.h"
#include "simulator/timing/work.h"

namespace vramcast {

// Rates are in bytes a second, each way.
struct Links {
  Machines machines;
  double rate = 0;  // between two GPUs of one machine
  bool has_peer_access = true;
  bool adds_in_switch = false;
  double network = 0;            // of a machine
  std::optional<double> stated;  // the whole speed between any two GPUs
};

// With no `network`, each GPU on NVLink has a network card of its own, and others share one.
Links links_of(const Gpu& gpu, const Machines& machines, std::optional<double> network);

struct LinkConstants {
  enum Kind {
    kNvlink3,
    kNvlink4,
    kNvlink5,
    kPcie,
    kAcrossSockets,
    kAcrossSockets5,
    kThroughHost,
    kNetwork
  };
  static constexpr std::array<std::string_view, 8> kNames = {
      "nvlink3",      "nvlink4", "nvlink5", "pcie", "pcie_across_sockets", "pcie5_across_sockets",
      "through_host", "network"};

  struct Link {
    double base, hop;  // seconds: once, and for each step of the algorithm
    double share;      // of the rate, that a long ring reaches
    double ends;       // steps' worth that a ring loses at its ends
    // A short message goes by a protocol that is slower by this share, and a long one by one that
    // takes this many more seconds to start. NCCL takes the quicker.
    double slower, start;
  };
  std::array<Link, kNames.size()> links;
  double switch_share;  // of NVLink's rate, where the switch adds up
};

LinkConstants parse_link_constants(std::string_view toml);
const LinkConstants& link_constants();

// Within a machine, for so many of its GPUs.
LinkConstants::Kind kind_of_link(const Links& links, std::int64_t together);

double collective_seconds(const CollectiveWork& work, const Links& links,
                          const LinkConstants& constants = link_constants());

}  // namespace vramcast
