#pragma once

// What the virtual device and the watcher of a real one share: who is listening.
//
// Each is preloaded into every process of the traced command, shells included, so it does nothing
// until it is called. PyTorch still calls it from static destructors, so its state is never
// destroyed.

#include <cstdint>
#include <mutex>
#include <string>

#include "tracer/preload/observer.h"

namespace vramcast::device {

// It first hears the notices so far.
void set_observer(const DeviceObserver* listener);
const DeviceObserver* observer();
const Framework* framework();

// Reports an entry point, once.
void notice(NoticeKind kind, const std::string& name);

// While one lives, this thread is inside one of NVIDIA's real libraries, whose own calls are not
// the program's doing.
class InsideLibrary {
 public:
  InsideLibrary();
  InsideLibrary(const InsideLibrary&) = delete;
  InsideLibrary& operator=(const InsideLibrary&) = delete;
  ~InsideLibrary();

  static bool now();
};

// A value for an opaque handle: unique, and never dereferenced.
std::uintptr_t new_handle_value();

template <typename Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(new_handle_value());  // NOLINT(performance-no-int-to-ptr)
}

// The one instance of State, under its lock.
template <typename State>
class Locked {
 public:
  State* operator->() const { return &shared().state; }
  State& operator*() const { return shared().state; }

 private:
  struct Shared {
    std::mutex mutex;
    State state;
  };
  static Shared& shared() {
    static auto* const instance = new Shared;
    return *instance;
  }
  std::lock_guard<std::mutex> guard_{shared().mutex};
};

}  // namespace vramcast::device
