#include "cli/parser/command_set.h"

namespace vramcast::cli {
namespace {

void add_run_flags(CLI::App& app, TraceRunFlags& flags) {
  const auto option = [&](const char* name, Flag& flag, const char* type, const char* help) {
    app.add_option(name, flag, help)->type_name(type);
  };
  option("workload", flags.workload, "",
         "yolov3, yolov3-spp, torchvision:NAME, timm:NAME or hf:NAME");
  option("-o,--output", flags.output, "FILE", "Where to write (default: NAME-bsN.vtrace)");
  app.add_flag("--enforce", flags.enforce, "Run out of memory as the card would");
  app.add_flag("--shareable", flags.shareable,
               "Leave the command line and absolute paths out of the trace");
  app.add_option("--keep", flags.keep, "What the command writes there is real, and stays")
      ->type_name("PATH")
      ->allow_extra_args(false);
  app.add_flag("--allow-uploads", flags.allow_uploads,
               "Let the command send data out, and leave its trackers on");
  app.add_flag("--allow-commands", flags.allow_commands,
               "Let the command start any other, also once training has begun");
  app.add_flag(
      "--once", flags.once,
      "Make no further runs: at other sizes, on other cards, or of ranks that may be alike");
  option("--host-memory", flags.host_memory, "SIZE",
         "Stop the command if it takes more RAM than this");
  add_job_options(app, kInRun, flags.options);
  add_json(app, flags.json);
}

void add_info(CLI::App& trace, CommandSet& commands) {
  auto [app, flags] =
      commands.add(trace, {"info", "Say what a trace holds", "trace info step.vtrace"}, trace_info);
  add_trace(app, flags.trace);
  add_json(app, flags.json);
}

void add_events(CLI::App& trace, CommandSet& commands) {
  auto [app, flags] = commands.add(
      trace,
      {"events", "Print a trace's events, one to a line", "trace events step.vtrace --amp bf16"},
      trace_events);
  add_trace(app, flags.trace);
  add_job_options(app, kInEvents, flags.options);
}

void add_import(CLI::App& trace, CommandSet& commands) {
  auto [app, flags] = commands.add(
      trace,
      {"import", "Make a trace of a memory snapshot or a profile", "trace import snapshot.pickle"},
      trace_import);
  app.add_option("file", flags.file, "From _dump_snapshot() or torch.profiler, gzipped or not")
      ->type_name("")
      ->required();
  app.add_option("-o,--output", flags.output, "Where to write (default: NAME.vtrace)")
      ->type_name("FILE");
  add_json(app, flags.json);
}

void add_export(CLI::App& trace, CommandSet& commands) {
  auto [app, flags] = commands.add(trace,
                                   {"export", "Write a trace for Perfetto or for memory_viz",
                                    "trace export step.vtrace --to perfetto"},
                                   trace_export);
  add_trace(app, flags.trace);
  app.add_option("--to", flags.format, "The viewer's format")
      ->type_name("perfetto|snapshot")
      ->required();
  app.add_option("-o,--output", flags.output,
                 "Where to write (default: NAME.perfetto.json or NAME.snapshot.pickle)")
      ->type_name("FILE");
  add_json(app, flags.json);
}

}  // namespace

void add_trace_commands(CLI::App& trace, CommandSet& commands, std::vector<std::string> command) {
  auto [app, flags] =
      commands.add(trace,
                   {"run", "Trace a built-in workload, or the command after --",
                    "trace run yolov3 --bs 16\ntrace run timm:convnext_tiny --bs 64 --amp fp16\n"
                    "trace run --bs 32 -- python train.py --batch-size {bs}"},
                   trace_run);
  flags.command = std::move(command);
  add_run_flags(app, flags);
  for (const auto add : {add_info, add_events, add_import, add_export}) add(trace, commands);
}

}  // namespace vramcast::cli
