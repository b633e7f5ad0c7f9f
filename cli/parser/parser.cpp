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

// What follows a flag that may stand alone is its value only if it is one of its choices.
void give_values_to_lone_flags(std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const JobOption* option =
        words[i].starts_with("--") ? find_option(words[i].substr(2)) : nullptr;
    if (option == nullptr || option->when_alone.empty()) continue;
    const std::vector<std::string> choices = split(option->field.help_type, '|');
    if (i + 1 < words.size() && std::ranges::count(choices, words[i + 1]) > 0) continue;
    words[i].append("=").append(option->when_alone);
  }
}

// `is_list`: a sweep may have several.
CLI::Option* add_job_option(CLI::App& app, const JobOption& option, bool is_list,
                            TypedOptions& typed) {
  using Uses = std::vector<std::string>;
  const auto set = [&typed, name = std::string(option.name)](const Uses& uses) {
    typed[name] = uses;
  };
  if (option.field.form == JobField::Form::kSwitch) {
    return app.add_flag_callback(option.flag(), [set] { set({"true"}); });
  }
  if (is_list || option.field.form == JobField::Form::kList) {
    return app.add_option_function<Uses>(option.flag(), set)->allow_extra_args(false);
  }
  return app.add_option_function<std::string>(option.flag(),
                                              [set](const std::string& use) { set({use}); });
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
  return alternatives(names);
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

void add_job_options(CLI::App& app, Places places, TypedOptions& typed) {
  constexpr std::array kGroups = {"The run", "Sizes", "Changes to the program", "The machine"};
  for (const JobOption& option : job_options()) {
    if (!option.is_in(places)) continue;
    const bool has_own_help =
        (places == kInRun || places == kInSearch) && !option.help_in_run.empty();
    std::string help(has_own_help ? option.help_in_run : option.help);
    std::string type = option.field.help_type;
    if (!option.when_alone.empty()) type = fmt::format("[={}]", type);
    if (option.swept != nullptr && (places & (kInSimulate | kInSearch)) != 0) {
      type += ",";
      help += "; it may be a list";
    }
    // Every question reads a list, so that those which take none can say so.
    CLI::Option* added = add_job_option(
        app, option, option.swept != nullptr && (places & (kInQuestion | kInSearch)) != 0, typed);
    added->description(help)->group(kGroups.at(static_cast<size_t>(option.field.part)));
    if (option.field.form != JobField::Form::kSwitch) added->type_name(type);
  }
  add_catalogue(app);
}

ExitCode run_command(std::vector<std::string> words) {
  // The traced command's words are not ours to parse.
  std::vector<std::string> traced;
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end() &&
      (words.front() == "search" || (words.front() == "trace" && words[1] == "run"))) {
    traced.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }

  CLI::App app("Says whether a PyTorch training job fits a GPU, without one.", "vramcast");
  app.set_version_flag("--version", "vramcast " VRAMCAST_VERSION);
  app.require_subcommand(0, 1);
  CommandSet commands;
  CLI::App& trace = *app.add_subcommand("trace", "Record and inspect traces");
  add_trace_commands(trace, commands, traced);
  add_question_commands(app, commands);
  add_search_command(app, commands, traced);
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
  give_values_to_lone_flags(words);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kAnswered;
  } catch (const CLI::ParseError& error) {
    say(secrets.hidden_in(complaint_of(error, app)) +
        (trace.got_subcommand("run") || app.got_subcommand("search") ? "; a command goes after --"
                                                                     : "") +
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
