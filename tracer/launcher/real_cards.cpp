#include "tracer/launcher/real_cards.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

namespace vramcast {
namespace {

// The numbers of CUdevice_attribute, so that this builds without NVIDIA's headers.
enum Attribute {
  kClockRate = 13,
  kMultiprocessors = 16,
  kMemoryClockRate = 36,
  kMemoryBusWidth = 37,
  kL2CacheSize = 38,
  kThreadsPerMultiprocessor = 39,
  kMajor = 75,
  kMinor = 76,
  kSharedPerMultiprocessor = 81,
  kSharedPerBlockOptIn = 97,
  kBlocksPerMultiprocessor = 106,
};

class Driver {
 public:
  // Whether the entry point is there, and succeeds.
  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  [[nodiscard]] Card card(int device) const {
    const auto attribute = [&](Attribute which) {
      int value = 0;
      call("cuDeviceGetAttribute", &value, which, device);
      return value;
    };
    std::array<char, 256> name{};
    call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
    size_t capacity = 0;
    call("cuDeviceTotalMem_v2", &capacity, device);
    return {.name = name.data(),
            .capacity_bytes = static_cast<std::int64_t>(capacity),
            .compute_capability = attribute(kMajor) * 10 + attribute(kMinor),
            .multiprocessors = attribute(kMultiprocessors),
            .threads_per_multiprocessor = attribute(kThreadsPerMultiprocessor),
            .blocks_per_multiprocessor = attribute(kBlocksPerMultiprocessor),
            .shared_bytes_per_multiprocessor = attribute(kSharedPerMultiprocessor),
            .shared_bytes_per_block = attribute(kSharedPerBlockOptIn),
            .l2_bytes = attribute(kL2CacheSize),
            .clock_khz = attribute(kClockRate),
            .memory_clock_khz = attribute(kMemoryClockRate),
            .memory_bus_bits = attribute(kMemoryBusWidth)};
  }

 private:
  void* library_ = dlopen("libcuda.so.1", RTLD_LAZY);
};

[[noreturn]] void list_cards(int descriptor) {
  constexpr unsigned kPatienceSeconds = 60;
  ::alarm(kPatienceSeconds);
  const Driver driver;
  int count = 0;
  if (driver.call("cuInit", 0U)) driver.call("cuDeviceGetCount", &count);
  for (int device = 0; device < count; ++device) {
    ::dprintf(descriptor, "%s\n", encode_card(driver.card(device)).c_str());
  }
  ::_exit(0);
}

}  // namespace

// In a process of its own: the driver starts threads that would take the supervisor's signals, and
// a broken one can hang.
std::vector<Card> real_cards() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  File listing(ends[0], "the list of GPUs");
  const pid_t child = ::fork();
  if (child == 0) list_cards(ends[1]);
  ::close(ends[1]);
  constexpr size_t kLongestListing = size_t{64} << 10U;
  std::vector<Card> cards;
  for (const std::string& line : split(listing.read(kLongestListing), '\n')) {
    if (auto card = decode_card(line)) cards.push_back(std::move(*card));
  }
  if (child > 0) wait_for_process(child);
  return cards;
}

}  // namespace vramcast
