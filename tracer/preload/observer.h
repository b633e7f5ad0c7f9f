#pragma once

// All that the preloaded library offers beside NVIDIA's entry points. That library is the virtual
// device, or the watcher of a real one. Only plain data crosses here, because the libraries on
// each side carry their own C++ runtime.

#include <array>
#include <cstddef>
#include <cstdint>

#include "tracer/cudnn/convolution.h"

namespace vramcast {

// These mirror the enums of the same meaning in trace.proto.
enum class Library { kCublas, kCublasLt, kCudnn };
enum class CaptureAction { kBegin, kEnd, kReplay };
enum class NoticeKind { kUnmodelled, kApproximated };

struct PlannedConvolution {
  std::uint64_t serial;  // the same for every run of one plan
  Convolution problem;
  const std::int64_t* ladder;
  size_t ladder_size;
  bool estimated;
};

// As the messages within pb::Kernel.
struct LaunchShape {
  std::array<std::uint32_t, 3> grid;
  std::uint32_t threads, shared_bytes;
  const void* const* pointers;  // the arguments that may be addresses
  size_t pointer_count;
};

struct Collective {
  enum class Kind { kAllReduce, kGather, kBroadcast, kExchange, kSend };

  Kind kind;
  std::int64_t bytes;
  int ranks, stride;
  const void* buffer;
  bool reduces;
};

struct KernelLaunch {
  const char* name;  // it lasts as long as the process
  const void* stream;
  std::uint32_t number = 0;  // one other than 0 may be given a time later
  const LaunchShape* shape = nullptr;
  const Collective* collective = nullptr;
};

struct Communicator;

// Hears what happens on the device. Calls come from any thread, with no lock of the device held.
struct DeviceObserver {
  void (*memory)(int device, std::int64_t change);
  void (*kernel)(const KernelLaunch* launch);
  void (*kernel_times)(const std::uint32_t* launches, const std::int64_t* nanoseconds,
                       size_t count);
  void (*library_call)(Library library, const PlannedConvolution* convolution,
                       const void* workspace, std::int64_t workspace_bytes);
  // A null `awaited` is the whole device, and a null `waiting` is the host. With an `event`, the
  // wait is only for what came before its recording.
  void (*synchronize)(const void* const* awaited, const void* const* waiting, const void* event);
  void (*event_recorded)(const void* event);
  void (*capture)(CaptureAction action, const void* stream, std::uint64_t graph);
  void (*notice)(NoticeKind kind, const char* name);
  void (*communicator)(const Communicator* state);
};

// What a collective would write on each rank, if all ranks held the same: `copies` of the source,
// one after another, each multiplied by `factor`.
struct Transfer {
  enum class Element { kOther, kByte, kInt32, kInt64, kHalf, kBFloat16, kFloat, kDouble };

  const void* source;  // null: values that cannot be had
  void* destination;
  size_t bytes;
  int copies = 1;
  int factor = 1;
  Element element = Element::kOther;
  // The peers' parts may be counts of tokens that they have for this rank's experts.
  bool is_from_peers = false;
  int own_copy = -1;  // which of the copies is not
};

// What only PyTorch can tell the device, or must hear from it to keep track of values.
struct Framework {
  Convolution::Settings (*convolution_settings)();

  // The rest are for the virtual device.
  // Fills `destination` for a copy from the device, or returns false to have the bytes copied.
  bool (*read_back)(void* destination, const void* source, size_t bytes);
  // Something that no operator accounts for may have been written. `pointers` are the kernel's
  // arguments that could be addresses; null if they are not known. `graph` is 0 outside a capture.
  void (*launched)(const void* const* pointers, size_t count, std::uint64_t graph);
  void (*replayed)(std::uint64_t graph);
  void (*transfer)(const Transfer* transfer);
};

}  // namespace vramcast

extern "C" {
// The observer first hears the notices and the memory taken so far. Returns whether it will hear
// of memory at all.
bool vramcast_device_observe(const vramcast::DeviceObserver* observer);
// Tells the observer whatever is still on its way. Returns the most managed memory that was held.
std::int64_t vramcast_device_settle();
void vramcast_device_serve(const vramcast::Framework* framework);
}
