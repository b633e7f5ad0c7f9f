// NCCL, for one rank whose peers all hold what it holds. PyTorch's own process group runs on top,
// so its streams, buffers and futures are the real ones.

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "tracer/device/device.h"
#include "tracer/device/memory.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)
using vramcast::Transfer;

// The type behind ncclComm_t.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  int ranks = 1;
  int rank = 0;
  int device = 0;
  bool has_local_peers = false;  // the other ranks are other devices of this process
  size_t buffer_bytes = 0;
};

namespace {

// The calls of one group. A peer sends us what we send ourselves, or else what we send another;
// and another root broadcasts what we do, which is how PyTorch gathers a list.
struct Group {
  int depth = 0;
  std::vector<Transfer> sends;  // those to ourselves first
  std::vector<Transfer> receives;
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

ncclResult_t run(const char* name, cudaStream_t stream, Transfer transfer) {
  if (capture_of(stream)) transfer.source = nullptr;
  launch_transfer(name, stream);
  carry_out(transfer);
  return ncclSuccess;
}

Transfer reduced(Transfer transfer, ncclRedOp_t op, ncclComm_t communicator) {
  if (op == ncclSum) transfer.factor = communicator->ranks;
  const bool is_simple = op == ncclSum || op == ncclMax || op == ncclMin || op == ncclAvg;
  if (!is_simple || communicator->has_local_peers) transfer.source = nullptr;
  return transfer;
}

Transfer gathered(Transfer transfer, ncclComm_t communicator) {
  transfer.copies = communicator->ranks;
  if (communicator->has_local_peers) transfer.source = nullptr;
  return transfer;
}

void finish_group() {
  if (group.depth > 0) return;
  for (Transfer& transfer : group.receives) {
    const auto sent = std::ranges::find(group.sends, transfer.bytes, &Transfer::bytes);
    if (!group.sends.empty()) transfer.source = sent == group.sends.end() ? nullptr : sent->source;
    carry_out(transfer);
  }
  group = {};
}

ncclResult_t receive(const char* name, cudaStream_t stream, const Transfer& transfer) {
  launch_transfer(name, stream);
  group.receives.push_back(transfer);
  finish_group();
  return ncclSuccess;
}

ncclResult_t join(ncclComm_t* communicator, ncclComm shape) {
  const char* allowance = std::getenv(vramcast::kNcclVariable);
  shape.buffer_bytes = allowance == nullptr ? 0 : std::strtoull(allowance, nullptr, 10);
  notice(vramcast::NoticeKind::kApproximated, "ncclCommInitRank");
  if (!take_capacity(shape.device, shape.buffer_bytes)) return ncclUnhandledCudaError;
  *communicator = new ncclComm(shape);
  return ncclSuccess;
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

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int ranks, ncclUniqueId, int rank) {
  return join(communicator, {.ranks = ranks, .rank = rank, .device = current_device()});
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t*) {
  return ncclCommInitRank(communicator, ranks, id, rank);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* communicator, int ranks, int rank, int,
                                      ncclUniqueId*, ncclConfig_t*) {
  return ncclCommInitRank(communicator, ranks, {}, rank);
}

ncclResult_t ncclCommInitAll(ncclComm_t* communicators, int count, const int* devices) {
  ncclResult_t status = ncclSuccess;
  for (int i = 0; i < count && status == ncclSuccess; ++i) {
    status = join(&communicators[i], {count, i, devices == nullptr ? i : devices[i], true});
  }
  return status;
}

// The size of a part is known only to its ranks together, so vramcast/ranks.py says it ahead.
ncclResult_t ncclCommSplit(ncclComm_t whole, int colour, int, ncclComm_t* part, ncclConfig_t*) {
  if (colour == NCCL_SPLIT_NOCOLOR) return tell<ncclComm_t>(part, nullptr);
  const char* ranks = std::getenv("VRAMCAST_SPLIT_RANKS");
  return join(
      part, {.ranks = ranks == nullptr ? whole->ranks : std::atoi(ranks), .device = whole->device});
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (communicator != nullptr) return_capacity(communicator->device, communicator->buffer_bytes);
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) { return ncclCommDestroy(communicator); }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  return tell(error, ncclSuccess);
}
ncclResult_t ncclCommCount(ncclComm_t communicator, int* ranks) {
  return tell(ranks, communicator->ranks);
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

const char* ncclGetLastError(ncclComm_t) {
  return "vramcast's virtual device is out of memory, or does not model the call";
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
  finish_group();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return run("ncclAllReduce", stream,
             reduced(transfer_of(source, destination, count, type), op, communicator));
}

ncclResult_t ncclReduce(const void* source, void* destination, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  const size_t received = root == communicator->rank ? count : 0;
  return run("ncclReduce", stream,
             reduced(transfer_of(source, destination, received, type), op, communicator));
}

ncclResult_t ncclReduceScatter(const void* source, void* destination, size_t count,
                               ncclDataType_t type, ncclRedOp_t op, ncclComm_t communicator,
                               cudaStream_t stream) {
  const Transfer own =
      transfer_of(part_for(communicator, source, count, type), destination, count, type);
  return run("ncclReduceScatter", stream, reduced(own, op, communicator));
}

ncclResult_t ncclAllGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return run("ncclAllGather", stream,
             gathered(transfer_of(source, destination, count, type), communicator));
}

ncclResult_t ncclGather(const void* source, void* destination, size_t count, ncclDataType_t type,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  const size_t received = root == communicator->rank ? count : 0;
  return run("ncclGather", stream,
             gathered(transfer_of(source, destination, received, type), communicator));
}

ncclResult_t ncclAlltoAll(const void* source, void* destination, size_t count, ncclDataType_t type,
                          ncclComm_t communicator, cudaStream_t stream) {
  const Transfer own =
      transfer_of(part_for(communicator, source, count, type), destination, count, type);
  return run("ncclAlltoAll", stream, gathered(own, communicator));
}

// Alone in its group, one from a stand-in gives what this rank has already.
ncclResult_t ncclBroadcast(const void* source, void* destination, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  const Transfer transfer = transfer_of(source, destination, count, type);
  if (root == communicator->rank) group.sends.insert(group.sends.begin(), transfer);
  return receive("ncclBroadcast", stream, transfer);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  launch_transfer("ncclSend", stream);
  group.sends.insert(peer == communicator->rank ? group.sends.begin() : group.sends.end(),
                     transfer_of(source, nullptr, count, type));
  finish_group();
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* destination, size_t count, ncclDataType_t type, int, ncclComm_t,
                      cudaStream_t stream) {
  return receive("ncclRecv", stream, transfer_of(nullptr, destination, count, type));
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
