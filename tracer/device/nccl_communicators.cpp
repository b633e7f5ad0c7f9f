// The lives of NCCL's communicators, and the memory that they take.

#include "tracer/device/nccl_communicators.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <sstream>

#include "tracer/device/device.h"
#include "tracer/device/memory.h"
#include "tracer/preload/real_function.h"

namespace vramcast::device {
namespace {

std::atomic<bool> nccl_ran_out = false;

struct Communicators {
  std::uint32_t made = 0;
  std::set<int> devices;
  std::map<std::uint32_t, ncclComm> latest;
};

int number_in(const char* variable, int otherwise = 0) {
  const char* text = std::getenv(variable);
  return text == nullptr || *text == 0 ? otherwise : std::max(std::atoi(text), 0);
}

std::istringstream words_in(const char* variable) {
  const char* text = std::getenv(variable);
  return std::istringstream(text == nullptr ? "" : text);
}

Machines own_machines() {
  Machines machines;
  std::int64_t nodes = 0;
  words_in(kLinksVariable) >> machines.has_nvlink >> nodes;
  machines.ranks_on_each = nodes > 0 ? (number_in("VRAMCAST_WORLD") + nodes - 1) / nodes
                                     : number_in("LOCAL_WORLD_SIZE", installed_devices());
  return machines;
}

Communicator::Settings settings_from(const ncclConfig_t* config) {
  // Fields that are not set are negative.
  const int least = config == nullptr ? 0 : std::max(config->minCTAs, 0);
  const int most = config == nullptr ? 0 : std::max(config->maxCTAs, 0);
  return {.buffer_bytes = number_in("NCCL_BUFFSIZE"),
          .least_channels = number_in("NCCL_MIN_NCHANNELS", number_in("NCCL_MIN_CTAS", least)),
          .most_channels = number_in("NCCL_MAX_NCHANNELS", number_in("NCCL_MAX_CTAS", most)),
          .most_peer_channels = number_in("NCCL_MAX_P2P_NCHANNELS"),
          .without_peer_access = number_in("NCCL_P2P_DISABLE") != 0,
          .without_switch = number_in("NCCL_NVLS_ENABLE", 1) == 0,
          .without_pages = number_in("NCCL_CUMEM_ENABLE", 1) == 0};
}

bool connects_lazily(const Communicator::Settings& settings) {
  constexpr int kFirstLazyVersion = 22200;
  int version = kFirstLazyVersion;
  if (const auto ask = real_function<decltype(&ncclGetVersion)>({"libnccl.so.2"}, "ncclGetVersion"))
    ask(&version);
  return version >= kFirstLazyVersion && !settings.without_pages &&
         number_in("NCCL_RUNTIME_CONNECT", 1) != 0;
}

// The observer hears of it even if there is no room, so that a replay fails there too.
ncclResult_t settle(ncclComm& communicator) {
  if (card() == nullptr) return ncclUnhandledCudaError;
  if (const DeviceObserver* listener = observer()) listener->communicator(&communicator.state);
  const std::int64_t bytes = nccl_bytes(communicator.state, *card(), own_machines()).usual;
  nccl_ran_out = !change_capacity_unheard(communicator.state.device, bytes - communicator.bytes);
  if (nccl_ran_out) return ncclUnhandledCudaError;
  communicator.bytes = bytes;
  Locked<Communicators>()->latest[communicator.state.id] = {.state = communicator.state,
                                                            .bytes = bytes};
  return ncclSuccess;
}

// vramcast/process_groups.py says which group is being made, which only its ranks together know.
struct Announced {
  Announced() { words_in("VRAMCAST_GROUP") >> ranks >> stride; }

  int ranks = 0, stride = 1;
};

ncclResult_t join(ncclComm_t* result, ncclComm made, const ncclConfig_t* config) {
  Communicator& state = made.state;
  {
    const Locked<Communicators> all;
    state.id = ++all->made;
    state.is_first = all->devices.insert(state.device).second;
  }
  state.settings = settings_from(config);
  state.settings.connects_at_once = !connects_lazily(state.settings);
  state.has_ring = state.has_tree = state.settings.connects_at_once;
  const ncclResult_t status = settle(made);
  if (status == ncclSuccess) *result = new ncclComm(made);
  return status;
}

}  // namespace

std::int64_t report_communicators(int device) {
  std::int64_t bytes = 0;
  const auto all = Locked<Communicators>()->latest;
  for (const auto& [id, one] : all) {
    if (one.state.device != device) continue;
    observer()->communicator(&one.state);
    bytes += one.bytes;
  }
  return bytes;
}

ncclResult_t connect_ring(ncclComm& communicator, bool with_tree) {
  Communicator& state = communicator.state;
  if (state.has_ring && (state.has_tree || !with_tree)) return ncclSuccess;
  state.has_ring = true;
  state.has_tree |= with_tree;
  return settle(communicator);
}

ncclResult_t connect_peers(ncclComm& communicator) {
  const auto links = static_cast<int>(communicator.peers.size());
  return std::exchange(communicator.state.peer_links, links) == links ? ncclSuccess
                                                                      : settle(communicator);
}

}  // namespace vramcast::device

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId, int rank,
                                    ncclConfig_t* config) {
  return join(communicator,
              {{.device = current_device(), .ranks = ranks, .stride = Announced().stride}, rank},
              config);
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(communicator, ranks, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* communicator, int ranks, int rank, int,
                                      ncclUniqueId*, ncclConfig_t* config) {
  return ncclCommInitRankConfig(communicator, ranks, {}, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* communicators, int count, const int* devices) {
  ncclResult_t status = ncclSuccess;
  for (int i = 0; i < count && status == ncclSuccess; ++i) {
    status =
        join(&communicators[i],
             {{.device = devices == nullptr ? i : devices[i], .ranks = count}, i, true}, nullptr);
  }
  return status;
}

// PyTorch gives a rank's place in the part as its key.
ncclResult_t ncclCommSplit(ncclComm_t whole, int colour, int key, ncclComm_t* part,
                           ncclConfig_t* config) {
  *part = nullptr;
  if (colour == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  const Announced group;
  const int ranks = group.ranks > 0 ? group.ranks : whole->state.ranks;
  return join(
      part, {{.device = whole->state.device, .ranks = ranks, .stride = group.stride}, key % ranks},
      config);
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (communicator == nullptr) return ncclSuccess;
  const std::unique_ptr<ncclComm> last(communicator);
  last->state.is_destroyed = true;
  return settle(*last);
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) { return ncclCommDestroy(communicator); }

const char* ncclGetLastError(ncclComm_t) {
  return nccl_ran_out ? "Cuda failure 2 'out of memory'"
                      : "vramcast's virtual device does not model the call";
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
