// NCCL, for one rank whose peers all hold what it holds. PyTorch's own process group runs on top,
// so its streams, buffers and futures are the real ones.

#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "tracer/device/device.h"
#include "tracer/device/memory.h"
#include "tracer/device/nccl_communicators.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)
using vramcast::Collective;
using vramcast::Transfer;

namespace {

// The sends and receives of one communicator in a group, which NCCL makes one kernel of.
struct Traffic {
  cudaStream_t stream = nullptr;
  std::array<std::int64_t, 2> bytes = {};  // received, and sent
  std::set<int> peers;
  const void* buffer = nullptr;  // the lowest, which may be where a storage starts
};

// The calls of one group. A peer sends us what we send ourselves, or else what we send another;
// and another root broadcasts what we do, which is how PyTorch gathers a list.
struct Group {
  int depth = 0;
  std::vector<Transfer> sends;  // those to ourselves first
  std::vector<Transfer> receives;
  std::map<ncclComm_t, Traffic> traffic;
};
thread_local Group group;

std::pair<Transfer::Element, size_t> element_of(ncclDataType_t type) {
  using Element = Transfer::Element;
  static const auto& known = *new std::map<ncclDataType_t, std::pair<Element, size_t>>{
      {ncclInt8, {Element::kByte, 1}},     {ncclUint8, {Element::kByte, 1}},
      {ncclInt32, {Element::kInt32, 4}},   {ncclUint32, {Element::kInt32, 4}},
      {ncclInt64, {Element::kInt64, 8}},   {ncclUint64, {Element::kInt64, 8}},
      {ncclFloat16, {Element::kHalf, 2}},  {ncclBfloat16, {Element::kBFloat16, 2}},
      {ncclFloat32, {Element::kFloat, 4}}, {ncclFloat64, {Element::kDouble, 8}}};
  const auto found = known.find(type);
  return found == known.end() ? std::pair(Element::kOther, size_t{1}) : found->second;
}

Transfer transfer_of(const void* source, void* destination, size_t count, ncclDataType_t type) {
  const auto [element, bytes] = element_of(type);
  return {.source = source, .destination = destination, .bytes = count * bytes, .element = element};
}

const void* part_for(ncclComm_t communicator, const void* parts, size_t count,
                     ncclDataType_t type) {
  return static_cast<const char*>(parts) + communicator->rank * count * element_of(type).second;
}

void carry_out(const Transfer& transfer) {
  if (framework() != nullptr && transfer.bytes > 0) framework()->transfer(&transfer);
}

// What a collective moves.
struct Moved {
  Collective::Kind kind;
  size_t bytes;
  const void* buffer;
  bool reduces = false;
};

ncclResult_t communicate(const char* name, ncclComm_t communicator, cudaStream_t stream,
                         const Moved& moved) {
  using Kind = Collective::Kind;
  const vramcast::Communicator& state = communicator->state;
  const ncclResult_t status = moved.kind == Kind::kExchange
                                  ? connect_peers(*communicator)
                                  : connect_ring(*communicator, moved.kind == Kind::kAllReduce);
  const Collective sent = {moved.kind,   static_cast<std::int64_t>(moved.bytes),
                           state.ranks,  state.stride,
                           moved.buffer, moved.reduces};
  if (status == ncclSuccess) launch_transfer(name, stream, &sent);
  return status;
}

ncclResult_t run(const char* name, ncclComm_t communicator, cudaStream_t stream, const Moved& moved,
                 Transfer transfer) {
  if (capture_of(stream)) transfer.source = nullptr;
  const ncclResult_t status = communicate(name, communicator, stream, moved);
  carry_out(transfer);
  return status;
}

Transfer reduced(Transfer transfer, ncclRedOp_t op, ncclComm_t communicator) {
  if (op == ncclSum) transfer.factor = communicator->state.ranks;
  const bool is_simple = op == ncclSum || op == ncclMax || op == ncclMin || op == ncclAvg;
  if (!is_simple || communicator->has_local_peers) transfer.source = nullptr;
  return transfer;
}

Transfer gathered(Transfer transfer, ncclComm_t communicator) {
  transfer.copies = communicator->state.ranks;
  transfer.is_from_peers = true;
  transfer.own_copy = communicator->rank;
  if (communicator->has_local_peers) transfer.source = nullptr;
  return transfer;
}

ncclResult_t launch_traffic(ncclComm_t communicator, const Traffic& traffic) {
  const vramcast::Communicator& state = communicator->state;
  const bool is_to_all = traffic.peers.contains(communicator->rank) || traffic.peers.size() > 2;
  const int distance = std::abs(*traffic.peers.begin() - communicator->rank);
  const Collective sent = {is_to_all ? Collective::Kind::kExchange : Collective::Kind::kSend,
                           std::max(traffic.bytes[0], traffic.bytes[1]),
                           is_to_all ? state.ranks : 2,
                           is_to_all ? state.stride : state.stride * distance, traffic.buffer};
  const ncclResult_t status = connect_peers(*communicator);
  if (status == ncclSuccess) launch_transfer("ncclSendRecv", traffic.stream, &sent);
  return status;
}

ncclResult_t finish_group() {
  if (group.depth > 0) return ncclSuccess;
  Group done = std::exchange(group, {});
  ncclResult_t status = ncclSuccess;
  bool has_all = false;
  for (const auto& [communicator, traffic] : done.traffic) {
    if (status == ncclSuccess) status = launch_traffic(communicator, traffic);
    has_all |= traffic.peers.contains(communicator->rank);
  }
  for (Transfer& transfer : done.receives) {
    const auto sent = std::ranges::find(done.sends, transfer.bytes, &Transfer::bytes);
    if (!done.sends.empty()) transfer.source = sent == done.sends.end() ? nullptr : sent->source;
    transfer.is_from_peers = has_all;
    carry_out(transfer);
  }
  return status;
}

void add_traffic(ncclComm_t communicator, cudaStream_t stream, int peer, bool sends,
                 const void* buffer, size_t bytes) {
  Traffic& traffic = group.traffic[communicator];
  traffic.stream = stream;
  traffic.peers.insert(peer);
  if (traffic.buffer == nullptr || buffer < traffic.buffer) traffic.buffer = buffer;
  if (peer == communicator->rank) return;
  traffic.bytes.at(sends ? 1 : 0) += static_cast<std::int64_t>(bytes);
  communicator->peers.emplace(peer, sends);
}

template <typename Value>
ncclResult_t tell(Value* result, Value value) {
  if (result == nullptr) return ncclInvalidArgument;
  *result = value;
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return tell(id, {}); }

ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  return tell(error, ncclSuccess);
}
ncclResult_t ncclCommCount(ncclComm_t communicator, int* ranks) {
  return tell(ranks, communicator->state.ranks);
}
ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  return tell(rank, communicator->rank);
}

ncclResult_t ncclMemAlloc(void** address, size_t bytes) {
  if (address == nullptr) return ncclInvalidArgument;
  *address = bytes == 0 ? nullptr : allocate(bytes);
  return bytes == 0 || *address != nullptr ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* address) {
  return address == nullptr || deallocate(address) ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** handle) {
  return tell(handle, buffer);
}
ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void*, ncclDataType_t, ncclScalarResidence_t,
                                      ncclComm_t) {
  return tell(op, ncclNumOps);
}
ncclResult_t ncclRedOpDestroy(ncclRedOp_t, ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return ncclInvalidUsage;
  --group.depth;
  return finish_group();
}

ncclResult_t ncclAllReduce(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  const Transfer whole = transfer_of(source, destination, count, type);
  return run("ncclAllReduce", communicator, stream,
             {Collective::Kind::kAllReduce, whole.bytes, source, /*reduces=*/true},
             reduced(whole, op, communicator));
}

ncclResult_t ncclReduce(const void* source, void* destination, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  const size_t received = root == communicator->rank ? count : 0;
  return run("ncclReduce", communicator, stream,
             {Collective::Kind::kBroadcast, count * element_of(type).second, source},
             reduced(transfer_of(source, destination, received, type), op, communicator));
}

ncclResult_t ncclReduceScatter(const void* source, void* destination, size_t count,
                               ncclDataType_t type, ncclRedOp_t op, ncclComm_t communicator,
                               cudaStream_t stream) {
  const Transfer own =
      transfer_of(part_for(communicator, source, count, type), destination, count, type);
  return run("ncclReduceScatter", communicator, stream,
             {Collective::Kind::kGather, own.bytes * communicator->state.ranks, source,
              /*reduces=*/true},
             reduced(own, op, communicator));
}

ncclResult_t ncclAllGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  const Transfer own = transfer_of(source, destination, count, type);
  return run("ncclAllGather", communicator, stream,
             {Collective::Kind::kGather, own.bytes * communicator->state.ranks, destination},
             gathered(own, communicator));
}

ncclResult_t ncclGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  const bool is_root = root == communicator->rank;
  const int others = is_root ? communicator->state.ranks - 1 : 1;
  for (int peer = 0; peer < communicator->state.ranks; ++peer) {
    if (is_root != (peer == root)) communicator->peers.emplace(peer, !is_root);
  }
  return run("ncclGather", communicator, stream,
             {Collective::Kind::kExchange, count * element_of(type).second * others, source},
             gathered(transfer_of(source, destination, is_root ? count : 0, type), communicator));
}

ncclResult_t ncclAlltoAll(const void* source, void* destination, size_t count, ncclDataType_t type,
                          ncclComm_t communicator, cudaStream_t stream) {
  const int ranks = communicator->state.ranks;
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer != communicator->rank) communicator->peers.insert({{peer, true}, {peer, false}});
  }
  Transfer own =
      gathered(transfer_of(part_for(communicator, source, count, type), destination, count, type),
               communicator);
  own.own_copy = -1;
  return run("ncclAlltoAll", communicator, stream,
             {Collective::Kind::kExchange, own.bytes * (ranks - 1), source}, own);
}

// Alone in its group, one from a stand-in gives what this rank has already.
ncclResult_t ncclBroadcast(const void* source, void* destination, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  const Transfer transfer = transfer_of(source, destination, count, type);
  if (root == communicator->rank) group.sends.insert(group.sends.begin(), transfer);
  const ncclResult_t status = communicate("ncclBroadcast", communicator, stream,
                                          {Collective::Kind::kBroadcast, transfer.bytes, source});
  group.receives.push_back(transfer);
  return status == ncclSuccess ? finish_group() : status;
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  const Transfer sent = transfer_of(source, nullptr, count, type);
  add_traffic(communicator, stream, peer, /*sends=*/true, source, sent.bytes);
  group.sends.insert(peer == communicator->rank ? group.sends.begin() : group.sends.end(), sent);
  return finish_group();
}

ncclResult_t ncclRecv(void* destination, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  const size_t bytes =
      group.receives.emplace_back(transfer_of(nullptr, destination, count, type)).bytes;
  add_traffic(communicator, stream, peer, /*sends=*/false, destination, bytes);
  return finish_group();
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
