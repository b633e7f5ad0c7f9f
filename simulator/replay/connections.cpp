#include "simulator/replay/connections.h"

#include "simulator/catalogue/communicator_codec.h"

namespace vramcast {

SizedConnections size_connections(const pb::Trace& trace, const MemoryProgram& lowered,
                                  const Card& card, const Machines& machines, std::int64_t world) {
  struct Taken {
    NcclBytes bytes;
    std::int64_t communicators = 0;
  };
  SizedConnections sized;
  std::map<std::pair<int, std::uint32_t>, Taken> each;
  std::map<int, Taken> by_device;
  for (const int event : lowered.connections) {
    Communicator one = from_message(trace.events(event).communicator());
    if (one.ranks == trace.provenance().world()) one.ranks = static_cast<int>(world);
    const Taken now = {nccl_bytes(one, card, machines), one.is_destroyed ? 0 : 1};
    const Taken before = std::exchange(each[{one.device, one.id}], now);
    sized.changes.emplace_back(now.bytes.usual - before.bytes.usual);
    Taken& all = by_device[one.device];
    all.bytes.usual += now.bytes.usual - before.bytes.usual;
    all.bytes.most += now.bytes.most - before.bytes.most;
    all.communicators += now.communicators - before.communicators;
    if (Bytes(all.bytes.most) <= sized.most) continue;
    sized.communicators = all.communicators;
    sized.usual = Bytes(all.bytes.usual);
    sized.most = Bytes(all.bytes.most);
  }
  return sized;
}

}  // namespace vramcast
