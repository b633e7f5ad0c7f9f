#include "cli/question.h"
#include "cli/trace_view.h"
#include "importers/open_recording.h"

namespace vramcast::cli {

ExitCode trace_info(const TraceInfoFlags& flags) {
  const std::filesystem::path path = find_trace(flags.trace);
  const LoadedTrace trace = open_recording(path);
  (flags.json ? print_trace_json : print_trace_text)(path, *trace);
  return kAnswered;
}

}  // namespace vramcast::cli
