#pragma once

// Streams, events and graph capture. Nothing is ever launched, so all work is complete at once.

#include <cstdint>
#include <optional>
#include <span>

namespace vramcast::device {

using Stream = const void*;
using Event = const void*;

// `name` must last as long as the process. `pointers` are the arguments through which the kernel
// could write, where they are known.
void launch(const char* name, Stream stream,
            std::optional<std::span<const void* const>> pointers = std::nullopt);

// For copies and collectives, whose writes the framework learns of in another way.
void launch_transfer(const char* name, Stream stream);

// What cudaGraphGetNodes counts.
std::uint64_t launches_in(std::uint64_t graph);

void record_event(Event event, Stream stream);
void forget_event(Event event);
void wait_for_event(Stream waiting, Event event);

// The host waits. As on hardware, waiting for work that is being captured fails, and spoils the
// capture.
bool synchronize_device();
bool synchronize_stream(Stream stream);
bool synchronize_event(Event event);

struct Capture {
  std::uint64_t graph;
  bool spoiled = false;
};

bool begin_capture(Stream stream);
std::optional<Capture> end_capture(Stream stream);
std::optional<Capture> capture_of(Stream stream);
void replay(std::uint64_t graph, Stream stream);

}  // namespace vramcast::device
