#include "cli/parser/command_set.h"

namespace vramcast::cli {
namespace {

void add_run_flags(CLI::App& app, TraceRunFlags& flags) {
  const auto option = [&](const char* name, Flag& flag, const char* type, const char* help) {
    app.add_option(name, flag, help)->type_name(type);
  };
  option("workload", flags.workload, "",
         "yolov3, yolov3-spp, torchvision:NAME, timm:NAME or hf:NAME");
  option("--bs", flags.batch, "N", "The batch size. It replaces {bs} in a command");
  option("-o,--output", flags.output, "FILE", "Where to write (default: NAME-bsN.vtrace)");
  option("--gpu", flags.gpu, "NAME",
         "The card that the virtual device presents (default: a real GPU, or else a100-40gb)");
  option("--memory", flags.memory, "SIZE", "Another capacity for that card");
  option("--taken", flags.taken, "SIZE", kTakenHelp);
  app.add_flag("--enforce", flags.enforce, "Run out of memory as the card would");
  option("--steps", flags.steps, "N|all", "Stop after this many optimizer steps (default: 3)");
  option("--devices", flags.devices, "N", "Present this many cards, as for DataParallel");
  app.add_flag("--compute", flags.compute,
               "Compute every operator on the CPU, so that no value is guessed");
  app.add_flag("--shareable", flags.shareable,
               "Leave the command line and absolute paths out of the trace");
  app.add_option("--keep", flags.keep, "What the command writes there is real, and stays")
      ->type_name("PATH")
      ->allow_extra_args(false);
  app.add_flag("--allow-uploads", flags.allow_uploads,
               "Let the command send data out, and leave its trackers on");
  option("--seed", flags.seed, "N", "Seed Python, NumPy and PyTorch before the program starts");
  option("--host-memory", flags.host_memory, "SIZE",
         "Stop the command if it takes more RAM than this");
  option("--size", flags.size, "PIXELS", "A built-in workload's image size");
  option("--seq", flags.sequence, "TOKENS", "Its sequence length");
  add_catalogue(app);
  add_what_ifs(app, flags.changes);
  app.add_option("--plan", flags.changes.plan,
                 "Apply a plan from `advise`, with no edit to the program")
      ->type_name("FILE")
      ->group("Changes to the program");
  app.add_option("--scale", flags.scales, "A size that replaces {NAME} in a command")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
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
  app.add_option("--gpu", flags.gpu, "With the kernels that this card would choose")
      ->type_name("NAME");
  add_catalogue(app);
  add_what_ifs(app, flags.what_ifs);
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
