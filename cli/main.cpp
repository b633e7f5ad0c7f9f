#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::cli {
namespace {

struct Flags {
  TraceRunFlags run;
  TraceInfoFlags info;
  TraceEventsFlags events;
  TraceImportFlags importing;
  TraceExportFlags exporting;
  SimulateFlags simulate;
  DoctorFlags doctor;
  bool gpus_json = false;
};

constexpr const char* kJsonHelp = "Print one JSON object, and nothing else";
constexpr const char* kTraceHelp =
    "A trace, snapshot or profile (default: the newest .vtrace in this folder)";
constexpr const char* kTakenHelp = "Memory that other processes hold, such as 1.5GiB";

void add_catalogue(CLI::App& app) {
  app.add_option_function<std::string>(
         "--catalogue", use_catalogue_file,
         "Your own cards (default: ~/.config/vramcast/gpus.toml, if it is there)")
      ->type_name("FILE");
}

void add_machine(CLI::App& app, SimulateFlags& flags) {
  constexpr const char* kGroup = "The machine";
  const auto option = [&](const char* name, Flag& flag, const char* type, const char* help) {
    app.add_option(name, flag, help)->type_name(type)->group(kGroup);
  };
  option("--cuda", flags.cuda, "VERSION",
         "The CUDA that PyTorch was built for (default: the traced one)");
  option("--module-loading", flags.module_loading, "lazy|eager",
         "As CUDA_MODULE_LOADING (default: as traced)");
  app.add_flag("--display", flags.display, "A desktop runs on the same card")->group(kGroup);
  option("--spill", flags.spill, "SIZE",
         "Host memory that Windows' driver lends to a full card: up to half of the RAM");
  option("--link", flags.link, "RATE",
         "Between GPUs, each way, such as 25GB/s or 100Gbit/s (default: the card's own)");
}

void add_what_ifs(CLI::App& app, WhatIfFlags& flags) {
  const auto option = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)
        ->type_name(type)
        ->allow_extra_args(false)
        ->group("Changes to the program");
  };
  option("--amp", flags.amp, "fp16|bf16|off", "Mixed precision");
  option("--optimizer", flags.optimizer, "NAME",
         "sgd, sgd-momentum, adam or adamw, optionally with :single, :foreach, :fused or "
         ":in-backward");
  option("--checkpoint", flags.checkpoint, "PATTERN,",
         "Recompute modules: a glob of paths, a class, every:N, sqrt, or a plan's .json file");
  option("--freeze", flags.freeze, "GLOB,", "Train without these parameters");
  option("--accumulate", flags.accumulate, "N", "Take each batch in this many parts");
  option("--cuda-graphs", flags.graphs, "[=whole|split|alternate|off]",
         "Replay the step from CUDA graphs");
  option("--parallel", flags.parallel, "ddp|fsdp|dp", "How --world GPUs are used (default: ddp)");
  option("--world", flags.world, "N", "The number of GPUs; of several processes, this is rank 0");
}

// --cuda-graphs may stand alone, and what follows it may then be the trace.
void give_graphs_their_mode(std::vector<std::string>& words) {
  const std::array<std::string_view, 4> modes = {"whole", "split", "alternate", "off"};
  for (size_t i = 0; i < words.size(); ++i) {
    const bool has_mode = i + 1 < words.size() && std::ranges::count(modes, words[i + 1]) > 0;
    if (words[i] == "--cuda-graphs" && !has_mode) words[i] += "=whole";
  }
}

CLI::App* add_trace_run(CLI::App& trace, TraceRunFlags& flags) {
  CLI::App& app =
      *trace.add_subcommand("run", "Trace a built-in workload, or the command after --");
  app.footer(
      "Examples:\n  trace run yolov3 --bs 16\n  trace run timm:convnext_tiny --bs 64 --amp fp16\n"
      "  trace run --bs 32 -- python train.py --batch-size {bs}");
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
  option("--host-memory", flags.host_memory, "SIZE",
         "Stop the command if it takes more RAM than this");
  option("--size", flags.size, "PIXELS", "A built-in workload's image size");
  option("--seq", flags.sequence, "TOKENS", "Its sequence length");
  add_catalogue(app);
  add_what_ifs(app, flags.changes);
  app.add_option("--scale", flags.scales, "A size that replaces {NAME} in a command")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  app.add_flag("--json", flags.json, kJsonHelp);
  return &app;
}

CLI::App* add_trace_import(CLI::App& trace, TraceImportFlags& flags) {
  CLI::App& app = *trace.add_subcommand("import", "Make a trace of a memory snapshot or a profile");
  app.add_option("file", flags.file, "From _dump_snapshot() or torch.profiler, gzipped or not")
      ->type_name("")
      ->required();
  app.add_option("-o,--output", flags.output, "Where to write (default: NAME.vtrace)")
      ->type_name("FILE");
  app.add_flag("--json", flags.json, kJsonHelp);
  return &app;
}

CLI::App* add_trace_export(CLI::App& trace, TraceExportFlags& flags) {
  CLI::App& app = *trace.add_subcommand("export", "Write a trace for Perfetto or for memory_viz");
  app.add_option("trace", flags.trace, kTraceHelp)->type_name("");
  app.add_option("--to", flags.format, "The viewer's format")
      ->type_name("perfetto|snapshot")
      ->required();
  app.add_option("-o,--output", flags.output,
                 "Where to write (default: NAME.perfetto.json or NAME.snapshot.pickle)")
      ->type_name("FILE");
  app.add_flag("--json", flags.json, kJsonHelp);
  return &app;
}

CLI::App* add_simulate(CLI::App& root, SimulateFlags& flags) {
  CLI::App& app = *root.add_subcommand(
      "simulate", "Say whether a traced job fits a card, and how fast it runs");
  app.footer(
      "Examples:\n  simulate --gpu 2080ti --bs 8\n  simulate step.vtrace --gpu t4,a10,4090 --bs "
      "8,16,32\n  simulate step.vtrace --gpu all --max-batch");
  const auto list = [&](const char* name, std::vector<std::string>& values, const char* type,
                        const char* help) {
    app.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
  };
  app.add_option("trace", flags.trace, kTraceHelp)->type_name("");
  list("--gpu", flags.gpus, "NAME,", "Cards, or `all` (default: the traced one)");
  list("--bs", flags.batches, "N,", "Batch sizes (default: the traced one)");
  list("--memory", flags.memories, "SIZE,", "Other capacities, such as 12GiB");
  app.add_option("--taken", flags.taken, kTakenHelp)->type_name("SIZE");
  app.add_option("--alloc-conf", flags.allocator_settings,
                 "The allocator's settings, as in PYTORCH_ALLOC_CONF (default: the traced ones)")
      ->type_name("STRING");
  add_catalogue(app);
  add_machine(app, flags);
  add_what_ifs(app, flags.what_ifs);
  list("--scale", flags.scales, "NAME=VALUE",
       "With --retrace: another size, seq or {NAME} of the command");
  app.add_flag("--max-batch", flags.max_batch, "Find the largest batch that fits");
  app.add_flag("--verify", flags.verify,
               "Also run the traced program again, on a virtual card that can run out");
  app.add_flag("--retrace", flags.retrace, "Answer from a new run of the traced program");
  app.add_flag("--json", flags.json, kJsonHelp);
  return &app;
}

// `trace` and `simulate` are links to this program, and stand for its commands of those names.
std::vector<std::string> words_of(int count, char** arguments) {
  std::vector<std::string> words(arguments + std::min(count, 1), arguments + count);
  const std::string name = count > 0 ? std::filesystem::path(arguments[0]).filename() : "";
  const bool asks_version = words == std::vector<std::string>{"--version"};
  if ((name == "trace" || name == "simulate") && !asks_version) words.insert(words.begin(), name);
  return words;
}

ExitCode run(std::vector<std::string> words) {
  Flags flags;
  CLI::App app("Says whether a PyTorch training job fits a GPU, without one.", "vramcast");
  app.set_version_flag("--version", "vramcast " VRAMCAST_VERSION);
  app.require_subcommand(0, 1);
  CLI::App& trace = *app.add_subcommand("trace", "Record and inspect traces");
  const CLI::App* run = add_trace_run(trace, flags.run);
  CLI::App* info = trace.add_subcommand("info", "Say what a trace holds");
  info->add_option("trace", flags.info.trace, kTraceHelp)->type_name("");
  info->add_flag("--json", flags.info.json, kJsonHelp);
  CLI::App* events = trace.add_subcommand("events", "Print a trace's events, one to a line");
  events->add_option("trace", flags.events.trace, kTraceHelp)->type_name("");
  events->add_option("--gpu", flags.events.gpu, "With the kernels that this card would choose")
      ->type_name("NAME");
  add_catalogue(*events);
  add_what_ifs(*events, flags.events.what_ifs);
  const CLI::App* importing = add_trace_import(trace, flags.importing);
  const CLI::App* exporting = add_trace_export(trace, flags.exporting);
  const CLI::App* simulate = add_simulate(app, flags.simulate);
  CLI::App* gpus = app.add_subcommand("gpus", "List the cards in the catalogue");
  add_catalogue(*gpus);
  gpus->add_flag("--json", flags.gpus_json, kJsonHelp);
  CLI::App* doctor = app.add_subcommand("doctor", "Check what tracing needs, and say what to do");
  doctor->add_option("--python", flags.doctor.python, "The interpreter that you train with")
      ->type_name("PATH");
  doctor->add_flag("--json", flags.doctor.json, kJsonHelp);

  // The traced command's words are not ours to parse.
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end() && words.front() == "trace" && words[1] == "run") {
    flags.run.command.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  give_graphs_their_mode(words);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kAnswered;
  } catch (const CLI::ParseError& error) {
    say(std::string(error.what()) + (run->parsed() ? "; a command goes after --" : "") +
        "; --help lists the options");
    return kBadInput;
  }

  if (run->parsed()) return trace_run(flags.run);
  if (info->parsed()) return trace_info(flags.info);
  if (events->parsed()) return trace_events(flags.events);
  if (importing->parsed()) return trace_import(flags.importing);
  if (exporting->parsed()) return trace_export(flags.exporting);
  if (simulate->parsed()) return cli::simulate(flags.simulate);
  if (gpus->parsed()) return cli::gpus(flags.gpus_json);
  if (doctor->parsed()) return cli::doctor(flags.doctor);
  say(trace.parsed()
          ? "name what to do: `trace run`, `info`, `events`, `import` or `export`; --help says more"
          : "name a command: trace, simulate, gpus or doctor; --help says more");
  return kBadInput;
}

}  // namespace
}  // namespace vramcast::cli

int main(int count, char** arguments) {
  namespace cli = vramcast::cli;
  try {
    return cli::run(cli::words_of(count, arguments));
  } catch (const std::exception& error) {
    cli::say(error.what());
    return cli::kBadInput;
  }
}
