#include "tracer/preload/listeners.h"

#include <atomic>
#include <map>

namespace vramcast::device {
namespace {

std::atomic<const DeviceObserver*> current_observer = nullptr;
std::atomic<const Framework*> current_framework = nullptr;
thread_local int library_depth = 0;

struct Notices {
  std::map<std::string, NoticeKind> by_name;
};

}  // namespace

void set_observer(const DeviceObserver* listener) {
  current_observer = listener;
  const auto notices = Locked<Notices>()->by_name;
  for (const auto& [name, kind] : notices) listener->notice(kind, name.c_str());
}

const DeviceObserver* observer() { return current_observer; }

const Framework* framework() { return current_framework; }

void notice(NoticeKind kind, const std::string& name) {
  if (InsideLibrary::now() || !Locked<Notices>()->by_name.emplace(name, kind).second) return;
  if (const DeviceObserver* listener = observer()) listener->notice(kind, name.c_str());
}

InsideLibrary::InsideLibrary() { ++library_depth; }

InsideLibrary::~InsideLibrary() { --library_depth; }

bool InsideLibrary::now() { return library_depth > 0; }

std::uintptr_t new_handle_value() {
  static std::atomic<std::uintptr_t> next = 0x1000;
  // PyTorch keeps flags in the low bits of a stream.
  return next += 0x100;
}

}  // namespace vramcast::device

void vramcast_device_serve(const vramcast::Framework* framework) {
  vramcast::device::current_framework = framework;
}
