#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>

#include "cli/commands.h"

namespace vramcast::cli {

struct CommandHelp {
  const char* name;
  const char* summary;
  const char* examples;  // a line each
};

// The commands that can be named, each with the flags that the parser fills in for it.
class CommandSet {
 public:
  template <typename Flags>
  std::pair<CLI::App&, Flags&> add(CLI::App& parent, const CommandHelp& help,
                                   ExitCode (*run)(const Flags&)) {
    const auto flags = std::make_shared<Flags>();
    CLI::App& app = *parent.add_subcommand(help.name, help.summary);
    app.footer(examples_text(help.examples));
    actions_.emplace_back(&app, [flags, run] { return run(*flags); });
    return {app, *flags};
  }

  // Nothing if none was named.
  [[nodiscard]] std::optional<ExitCode> run_parsed() const;

  static std::string examples_text(std::string_view examples);

 private:
  std::vector<std::pair<const CLI::App*, std::function<ExitCode()>>> actions_;
};

void add_json(CLI::App& app, bool& json);
void add_trace(CLI::App& app, Flag& trace);
void add_catalogue(CLI::App& app);
// Those of a job that stand in one of these places, and --catalogue.
void add_job_options(CLI::App& app, Places places, TypedOptions& typed);

// `command` is what followed --.
void add_trace_commands(CLI::App& trace, CommandSet& commands, std::vector<std::string> command);
void add_question_commands(CLI::App& root, CommandSet& commands);
void add_search_command(CLI::App& root, CommandSet& commands, std::vector<std::string> command);
void add_check_command(CLI::App& root, CommandSet& commands);

}  // namespace vramcast::cli
