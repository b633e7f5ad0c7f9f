#pragma once

// Streams, events and graph capture. Nothing is ever launched, so all work is complete at once.

#include <cstdint>
#include <optional>
#include <span>

#include "tracer/preload/observer.h"

namespace vramcast::device {

using Stream = const void*;
using Event = const void*;

// `name` must last as long as the process. The kernel could write anywhere.
void launch(const char* name, Stream stream);

// The same, of one that is not PyTorch's own. It may write only through the shape's pointers, if
// those are all that it has.
void launch(const char* name, Stream stream, const LaunchShape& shape, bool has_no_other_pointers);

// For copies and collectives, whose writes the framework learns of in another way.
void launch_transfer(const char* name, Stream stream, const Collective* collective = nullptr);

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
