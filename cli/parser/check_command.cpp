#include "cli/parser/command_set.h"

namespace vramcast::cli {

void add_check_command(CLI::App& root, CommandSet& commands) {
  const auto added =
      commands.add(root,
                   {"check", "Fail if a suite of jobs no longer fits its cards, or has grown",
                    "vramcast check vramcast.toml --update\n"
                    "vramcast check vramcast.toml --shard 1/4 --junit gate.xml"},
                   check);
  CLI::App& app = added.first;
  CheckFlags& flags = added.second;
  const auto option = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type);
  };
  option("file", flags.file, "", "The suite (default: vramcast.toml)");
  app.add_flag("--update", flags.update, "Write the baseline, and accept what has grown");
  option("--baseline", flags.baseline, "FILE", "In place of the suite's own");
  app.add_flag("--strict", flags.strict, "Fail on guesses");
  CLI::Option* named = option("--job", flags.jobs, "NAME", "Only this job; it can be repeated")
                           ->allow_extra_args(false);
  CLI::Option* shard =
      option("--shard", flags.shard, "I/N", "Only the Ith of N parts of the suite");
  option("--processes", flags.processes, "N", "Jobs at once (default: one for each core)");
  option("--host-memory", flags.host_memory, "SIZE",
         "RAM for all of them together (default: nine tenths of what is free)");
  option("--junit", flags.junit, "FILE", "Also write JUnit XML");
  option("--markdown", flags.markdown, "FILE", "Also write Markdown, as for a job summary");
  option("--keep", flags.keep, "FOLDER", "Keep the traces there, and the plans of remedies");
  option("--merge", flags.merge, "FILE", "Run nothing, and take these shards' baselines in")
      ->excludes(named, shard);
  add_json(app, flags.json);
}

}  // namespace vramcast::cli
