#include <fcntl.h>

#include "base/file.h"
#include "base/file_names.h"
#include "base/input_error.h"
#include "base/json.h"
#include "base/output_file.h"
#include "base/text.h"
#include "cli/question.h"
#include "cli/terminal.h"
#include "exporters/perfetto/perfetto_export.h"
#include "exporters/snapshot/snapshot_export.h"
#include "importers/open_recording.h"
#include "simulator/simulator.h"

namespace vramcast::cli {
namespace {

namespace fs = std::filesystem;

bool starts_with(const fs::path& path, std::string_view start) {
  return File(path, O_RDONLY).read(start.size()) == start;
}

// By how the exporters begin, which PyTorch's own files do not.
constexpr OutputKind kPerfetto = {
    "Perfetto export", [](const fs::path& path) { return starts_with(path, kPerfettoOpening); }};
constexpr OutputKind kSnapshot = {
    "snapshot export", [](const fs::path& path) { return starts_with(path, "\x80\x04}(X"); }};

std::vector<MemorySample> samples_of(const ReplayLog& log) {
  using Kind = AllocatorAction::Kind;
  std::vector<MemorySample> samples;
  std::vector<MemorySample> now(log.layouts.size());
  for (const LoggedAction& logged : log.actions) {
    MemorySample& sample = now[logged.device];
    const auto& [kind, address, size, arena] = logged.action;
    if (kind == Kind::kFreeCompleted || kind == Kind::kOutOfMemory) continue;
    if (kind == Kind::kAllocate) sample.allocated += size;
    if (kind == Kind::kFreeRequested) sample.allocated -= size;
    if (kind == Kind::kSegmentAllocate || kind == Kind::kSegmentMap) sample.reserved += size;
    if (kind == Kind::kSegmentFree || kind == Kind::kSegmentUnmap) sample.reserved -= size;
    sample.event = logged.is_inherited ? 0 : logged.event;
    sample.device = logged.device;
    if (logged.is_inherited && !samples.empty() && samples.back().device == sample.device) {
      samples.pop_back();
    }
    samples.push_back(sample);
  }
  return samples;
}

void write_export(const pb::Trace& trace, bool to_perfetto, File& file) {
  const std::function<void(std::string_view)> write = [&](std::string_view data) {
    file.write(data);
  };
  if (to_perfetto && summarize(trace).allocations == 0) return export_perfetto(trace, {}, write);
  CudnnOracle oracle;
  Simulator simulator(trace, oracle);
  ReplayLog log;
  simulator.replay_as_recorded(&log);
  if (to_perfetto) return export_perfetto(trace, samples_of(log), write);
  export_snapshot(simulator.program(), log, write);
}

}  // namespace

ExitCode trace_export(const TraceExportFlags& flags) {
  const std::string format = lower_case(trimmed(flags.format));
  if (format != "perfetto" && format != "snapshot") {
    throw InputError("--to must be perfetto or snapshot, not '{}'", flags.format);
  }
  const bool to_perfetto = format == "perfetto";
  const fs::path input = find_trace(flags.trace);
  const fs::path path = flags.output.value_or(
      bare_name(input) + (to_perfetto ? ".perfetto.json" : ".snapshot.pickle"));
  OutputFile output(path, to_perfetto ? kPerfetto : kSnapshot);
  File file(output.partial(), O_WRONLY);
  write_export(*open_recording(input), to_perfetto, file);
  file.sync();
  if (const auto earlier = output.finish()) {
    say(fmt::format("the export that was there is now {}", earlier->filename().string()));
  }
  if (flags.json) {
    print_json({{"trace", input.string()}, {"to", format}, {"output", path.string()}});
  } else {
    print_line(
        fmt::format("wrote {}; open it at {}", path.string(),
                    to_perfetto ? "https://ui.perfetto.dev" : "https://pytorch.org/memory_viz"));
  }
  return kAnswered;
}

}  // namespace vramcast::cli
