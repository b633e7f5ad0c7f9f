#include "tracer/device/streams.h"

#include <map>
#include <unordered_map>

#include "tracer/device/device.h"

namespace vramcast::device {
namespace {

struct Graph {
  Stream origin = nullptr;
  std::uint64_t launches = 0;
  bool spoiled = false;
};

struct Recording {
  Stream stream;
  std::uint64_t graph;  // 0 outside a capture
};

struct Streams {
  std::unordered_map<Event, Recording> events;
  std::map<Stream, std::uint64_t> capturing;
  std::map<std::uint64_t, Graph> graphs;

  [[nodiscard]] std::uint64_t graph_of(Stream stream) const {
    const auto found = capturing.find(stream);
    return found == capturing.end() ? 0 : found->second;
  }
};

std::optional<Recording> recording_of(Event event) {
  const Locked<Streams> streams;
  const auto found = streams->events.find(event);
  if (found == streams->events.end()) return std::nullopt;
  return found->second;
}

void report_wait(const Stream* awaited, const Stream* waiting, Event event = nullptr) {
  if (const DeviceObserver* listener = observer()) listener->synchronize(awaited, waiting, event);
}

void report_capture(CaptureAction action, Stream stream, std::uint64_t graph) {
  if (const DeviceObserver* listener = observer()) listener->capture(action, stream, graph);
}

void report_launch(const KernelLaunch& launched,
                   std::optional<std::span<const void* const>> written) {
  std::uint64_t graph = 0;
  {
    const Locked<Streams> streams;
    graph = streams->graph_of(launched.stream);
    if (graph != 0) ++streams->graphs[graph].launches;
  }
  if (const DeviceObserver* listener = observer()) listener->kernel(&launched);
  if (framework() == nullptr) return;
  framework()->launched(written ? written->data() : nullptr, written ? written->size() : 0, graph);
}

}  // namespace

void launch(const char* name, Stream stream) { report_launch({name, stream}, std::nullopt); }

void launch(const char* name, Stream stream, const LaunchShape& shape, bool has_no_other_pointers) {
  const bool is_known = has_no_other_pointers && shape.pointer_count > 0;
  report_launch(
      {.name = name, .stream = stream, .shape = &shape},
      is_known ? std::optional(std::span(shape.pointers, shape.pointer_count)) : std::nullopt);
}

void launch_transfer(const char* name, Stream stream, const Collective* collective) {
  const void* none = nullptr;
  report_launch({.name = name, .stream = stream, .collective = collective}, std::span(&none, 0));
}

std::uint64_t launches_in(std::uint64_t graph) { return Locked<Streams>()->graphs[graph].launches; }

void record_event(Event event, Stream stream) {
  if (const DeviceObserver* listener = observer()) listener->event_recorded(event);
  const Locked<Streams> streams;
  streams->events[event] = {stream, streams->graph_of(stream)};
}

void forget_event(Event event) { Locked<Streams>()->events.erase(event); }

void wait_for_event(Stream waiting, Event event) {
  const std::optional<Recording> recording = recording_of(event);
  if (!recording) return;
  {
    // A stream joins a capture by waiting for an event in it.
    const Locked<Streams> streams;
    const std::uint64_t graph = recording->graph;
    if (graph != 0 && streams->graph_of(recording->stream) == graph) {
      streams->capturing[waiting] = graph;
    }
  }
  report_wait(&recording->stream, &waiting, event);
}

bool synchronize_device() {
  {
    const Locked<Streams> streams;
    for (const auto& [stream, graph] : streams->capturing) streams->graphs[graph].spoiled = true;
    if (!streams->capturing.empty()) return false;
  }
  report_wait(nullptr, nullptr);
  return true;
}

bool synchronize_stream(Stream stream) {
  {
    const Locked<Streams> streams;
    if (const std::uint64_t graph = streams->graph_of(stream)) {
      streams->graphs[graph].spoiled = true;
      return false;
    }
  }
  report_wait(&stream, nullptr);
  return true;
}

bool synchronize_event(Event event) {
  const std::optional<Recording> recording = recording_of(event);
  if (!recording) return true;
  if (recording->graph != 0) return synchronize_stream(recording->stream);
  report_wait(&recording->stream, nullptr, event);
  return true;
}

bool begin_capture(Stream stream) {
  const std::uint64_t graph = new_handle_value();
  {
    const Locked<Streams> streams;
    if (stream == nullptr || !streams->capturing.emplace(stream, graph).second) return false;
    streams->graphs[graph].origin = stream;
  }
  report_capture(CaptureAction::kBegin, stream, graph);
  return true;
}

std::optional<Capture> end_capture(Stream stream) {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) return std::nullopt;
  {
    const Locked<Streams> streams;
    if (streams->graphs[capture->graph].origin != stream) return std::nullopt;
    std::erase_if(streams->capturing,
                  [&](const auto& member) { return member.second == capture->graph; });
  }
  report_capture(CaptureAction::kEnd, stream, capture->graph);
  return capture;
}

std::optional<Capture> capture_of(Stream stream) {
  const Locked<Streams> streams;
  const std::uint64_t graph = streams->graph_of(stream);
  if (graph == 0) return std::nullopt;
  return Capture{graph, streams->graphs[graph].spoiled};
}

void replay(std::uint64_t graph, Stream stream) {
  report_capture(CaptureAction::kReplay, stream, graph);
  if (framework() != nullptr) framework()->replayed(graph);
}

}  // namespace vramcast::device
