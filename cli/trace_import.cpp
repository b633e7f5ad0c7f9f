#include "base/file_names.h"
#include "base/input_error.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/trace_view.h"
#include "importers/open_recording.h"
#include "proto/trace_file.h"
#include "proto/trace_writer.h"

namespace vramcast::cli {

ExitCode trace_import(const TraceImportFlags& flags) {
  if (std::filesystem::is_regular_file(flags.file) && starts_like_a_trace(flags.file)) {
    throw InputError("{} is a trace already, which every command takes as it is", flags.file);
  }
  const std::filesystem::path path = flags.output.value_or(bare_name(flags.file) + ".vtrace");
  OutputFile output(path, kTraceOutput);
  const LoadedTrace trace = open_recording(flags.file);
  write_trace(output.partial(), *trace);
  if (const auto earlier = output.finish()) {
    say(fmt::format("the trace that was there is now {}", earlier->filename().string()));
  }
  (flags.json ? print_trace_json : print_trace_text)(path, *trace);
  return kAnswered;
}

}  // namespace vramcast::cli
