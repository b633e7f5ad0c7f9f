// The model of collectives, with constants that are being fitted. accuracy/collectives.py loads it.

#include <span>

#include "simulator/timing/collective_time.h"

namespace {

// As collectives.py lays it out.
struct LinkCase {
  double kind, bytes, ranks, ranks_on_each;
  double has_nvlink, rate, has_peer_access, adds_in_switch, network;
};

}  // namespace

extern "C" void predict_collectives(const char* toml, const LinkCase* cases, size_t count,
                                    double* seconds) {
  using vramcast::CollectiveWork;
  const vramcast::LinkConstants constants = vramcast::parse_link_constants(toml);
  for (const LinkCase& one : std::span(cases, count)) {
    const vramcast::Links links = {
        {one.has_nvlink != 0, static_cast<std::int64_t>(one.ranks_on_each)},
        one.rate,
        one.has_peer_access != 0,
        one.adds_in_switch != 0,
        one.network};
    const CollectiveWork work = {static_cast<CollectiveWork::Kind>(static_cast<int>(one.kind)),
                                 one.bytes, static_cast<std::int64_t>(one.ranks)};
    *seconds++ = collective_seconds(work, links, constants);
  }
}
