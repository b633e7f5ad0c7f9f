#include "tracer/device/device.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "tracer/device/memory.h"
#include "tracer/device/nccl_communicators.h"

namespace vramcast::device {
namespace {

const Card* read_card() {
  const char* text = std::getenv(kCardVariable);
  std::optional<Card> card = decode_card(text == nullptr ? "" : text);
  return card ? new Card(std::move(*card)) : nullptr;
}

int presented_devices() {
  const char* text = std::getenv(kDevicesVariable);
  return std::clamp(text == nullptr ? 1 : std::atoi(text), 1, kMostDevices);
}

// As the driver reads it: up to the first entry that is not valid. Nothing if it is unset.
std::optional<std::vector<int>> chosen_devices() {
  const char* text = std::getenv("CUDA_VISIBLE_DEVICES");
  if (text == nullptr) return std::nullopt;
  std::vector<int> chosen;
  std::istringstream entries(text);
  for (std::string one; std::getline(entries, one, ',') && !one.empty() && one[0] != '-';) {
    chosen.push_back(std::clamp(std::atoi(one.c_str()), 0, kMostDevices - 1));
  }
  return chosen;
}

}  // namespace

const Card* card() {
  static const Card* const instance = visible_devices() > 0 ? read_card() : nullptr;
  return instance;
}

int visible_devices() {
  static const int count = [] {
    if (std::getenv(kCardVariable) == nullptr) return 0;
    const auto chosen = chosen_devices();
    return chosen ? std::min(static_cast<int>(chosen->size()), kMostDevices) : presented_devices();
  }();
  return count;
}

// NVML is asked before the runtime has started, when a program may still change the variable.
int installed_devices() {
  int count = std::getenv(kCardVariable) == nullptr ? 0 : presented_devices();
  for (const int ordinal : chosen_devices().value_or(std::vector<int>())) {
    count = std::max(count, ordinal + 1);
  }
  return count;
}

int& current_device() {
  thread_local int ordinal = 0;
  return ordinal;
}

}  // namespace vramcast::device

bool vramcast_device_observe(const vramcast::DeviceObserver* observer) {
  namespace device = vramcast::device;
  device::set_observer(observer);
  for (int ordinal = 0; ordinal < device::visible_devices(); ++ordinal) {
    const std::int64_t taken = device::taken_bytes(ordinal) - device::report_communicators(ordinal);
    if (taken > 0) observer->memory(ordinal, taken);
  }
  return true;
}

// All work is complete at once.
std::int64_t vramcast_device_settle() { return vramcast::device::most_managed_bytes(); }

// Called by the generated stubs; see generate_stubs.py.
extern "C" void vramcast_refuse(const char* name) {
  vramcast::device::notice(vramcast::NoticeKind::kUnmodelled, name);
}
