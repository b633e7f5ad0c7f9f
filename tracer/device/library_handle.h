#pragma once

#include "tracer/device/device.h"
#include "tracer/device/streams.h"

namespace vramcast::device {

// Behind a handle of cuSOLVER or cuSPARSE, which for us is only a stream. Both number their
// statuses alike: 0 is success, and 1 a missing handle.
struct StreamHandle {
  Stream stream = nullptr;

  template <typename Status, typename Handle>
  static Status create(Handle* handle) {
    if (card() == nullptr || handle == nullptr) return static_cast<Status>(1);
    *handle = reinterpret_cast<Handle>(new StreamHandle);
    return Status();
  }

  template <typename Status, typename Action>
  static Status with(void* handle, Action action) {
    if (handle == nullptr) return static_cast<Status>(1);
    action(static_cast<StreamHandle*>(handle));
    return Status();
  }
};

}  // namespace vramcast::device
