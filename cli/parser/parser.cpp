#include "cli/parser/parser.h"

#include <algorithm>

#include "base/secrets.h"
#include "base/text.h"
#include "cli/parser/command_set.h"
#include "cli/parser/completion.h"
#include "cli/terminal.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::cli {
namespace {

// --cuda-graphs may stand alone, and what follows it may then be the trace.
void give_graphs_their_mode(std::vector<std::string>& words) {
  const std::array<std::string_view, 4> modes = {"whole", "split", "alternate", "off"};
  for (size_t i = 0; i < words.size(); ++i) {
    const bool has_mode = i + 1 < words.size() && std::ranges::count(modes, words[i + 1]) > 0;
    if (words[i] == "--cuda-graphs" && !has_mode) words[i] += "=whole";
  }
}

void add_other_commands(CLI::App& root, CommandSet& commands) {
  auto [diagnosing, pasted] =
      commands.add(root,
                   {"diagnose", "Say what an out-of-memory error means, with no trace",
                    "vramcast diagnose error.txt\npython train.py 2>&1 | vramcast diagnose"},
                   diagnose);
  diagnosing.add_option("file", pasted.file, "An error or a whole log (default: standard input)")
      ->type_name("");
  add_json(diagnosing, pasted.json);

  auto [listing, json] =
      commands.add<bool>(root, {"gpus", "List the cards in the catalogue", "vramcast gpus --json"},
                         [](const bool& as_json) { return gpus(as_json); });
  add_catalogue(listing);
  add_json(listing, json);

  auto [checking, asked] = commands.add(root,
                                        {"doctor", "Check what tracing needs, and say what to do",
                                         "vramcast doctor --python ~/envs/train/bin/python"},
                                        doctor);
  checking.add_option("--python", asked.python, "The interpreter that you train with")
      ->type_name("PATH");
  add_json(checking, asked.json);
}

std::string names_of_commands(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* one : app.get_subcommands(nullptr)) names.push_back(one->get_name());
  const std::string last = names.back();
  names.pop_back();
  return joined(names, ", ") + " or " + last;
}

// CLI11 lists unknown arguments backwards.
std::string complaint_of(const CLI::ParseError& error, const CLI::App& app) {
  if (dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr) return error.what();
  const std::vector<std::string> unknown = app.remaining(true);
  return fmt::format("The following argument{} not expected: {}",
                     unknown.size() > 1 ? "s were" : " was", joined(unknown, " "));
}

}  // namespace

std::optional<ExitCode> CommandSet::run_parsed() const {
  for (const auto& [app, action] : actions_) {
    if (app->parsed()) return action();
  }
  return std::nullopt;
}

std::string CommandSet::examples_text(std::string_view examples) {
  return "Examples:\n  " + joined(split(examples, '\n'), "\n  ");
}

void add_json(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print one JSON object, and nothing else");
}

void add_trace(CLI::App& app, Flag& trace) {
  app.add_option("trace", trace,
                 "A trace, snapshot or profile (default: the newest .vtrace in this folder)")
      ->type_name("");
}

void add_catalogue(CLI::App& app) {
  app.add_option_function<std::string>(
         "--catalogue", use_catalogue_file,
         "Your own cards (default: ~/.config/vramcast/gpus.toml, if it is there)")
      ->type_name("FILE");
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

ExitCode run_command(std::vector<std::string> words) {
  // The traced command's words are not ours to parse.
  std::vector<std::string> traced;
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end() && words.front() == "trace" && words[1] == "run") {
    traced.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }

  CLI::App app("Says whether a PyTorch training job fits a GPU, without one.", "vramcast");
  app.set_version_flag("--version", "vramcast " VRAMCAST_VERSION);
  app.require_subcommand(0, 1);
  CommandSet commands;
  CLI::App& trace = *app.add_subcommand("trace", "Record and inspect traces");
  add_trace_commands(trace, commands, std::move(traced));
  add_question_commands(app, commands);
  add_check_command(app, commands);
  add_other_commands(app, commands);
  add_completion(app, commands);
  if (words.size() >= 2 && words[0] == "completion" && words[1] == "--") {
    print_completions(app, std::span(words).subspan(2));
    return kAnswered;
  }
  trace.footer(CommandSet::examples_text("trace run yolov3 --bs 16\ntrace info"));
  app.footer(CommandSet::examples_text(
      "vramcast trace run yolov3 --bs 16\nvramcast simulate --gpu 2080ti --bs 8"));

  const Secrets secrets(words);  // of a command whose -- was forgotten
  give_graphs_their_mode(words);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kAnswered;
  } catch (const CLI::ParseError& error) {
    say(secrets.hidden_in(complaint_of(error, app)) +
        (trace.got_subcommand("run") ? "; a command goes after --" : "") +
        "; --help lists the options");
    return kBadInput;
  }
  if (const std::optional<ExitCode> code = commands.run_parsed()) return *code;
  say(trace.parsed()
          ? "name what to do: `trace run`, `info`, `events`, `import` or `export`; --help says more"
          : "name a command: " + names_of_commands(app) + "; --help says more");
  return kBadInput;
}

}  // namespace vramcast::cli
