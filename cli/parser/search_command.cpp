#include "cli/parser/command_set.h"

namespace vramcast::cli {

void add_search_command(CLI::App& root, CommandSet& commands, std::vector<std::string> command) {
  auto [app, flags] = commands.add(
      root,
      {"search", "Find the largest size, the fewest GPUs or the cheapest set-up, and confirm it",
       "vramcast search --gpu t4,l4,a100-80gb --bs 8 --max bs -- python train.py -b {bs}\n"
       "vramcast search --gpu 4090 --scale seq=1024 --max seq -- python sft.py --max-length {seq}\n"
       "vramcast search hf:llama3-70b --seq 8192 --gpu h100 --world 16,32,64 --over tp=1,4,8"},
      search);
  flags.command = std::move(command);
  const auto option = [&parser = app](const char* name, auto& flag, const char* type,
                                      const char* help) {
    parser.add_option(name, flag, help)->type_name(type)->allow_extra_args(false);
  };
  option("workload", flags.workload, "", "A built-in workload, in place of a command after --");
  option("--max", flags.max, "NAME", "Find the largest value that fits, of bs or of a --scale");
  option("--over", flags.over, "NAME=A,B", "Try each value of a {NAME}, or of one of these flags");
  option("--price", flags.prices, "CARD=COST,", "Of one GPU for an hour");
  option("--best", flags.best, "time|cost|gpus",
         "What to rank by (default: cost if all cards have prices, or else gpus)");
  option("--samples", flags.samples, "COUNT",
         "In the whole run, for its hours and cost, such as 1.2M");
  option("--tokens", flags.tokens, "COUNT", "The same, in tokens");
  app.add_flag("--same-results", flags.same_results, "Leave out all that changes the results");
  app.add_flag("--no-remedies", flags.no_remedies, "Try no checkpointing or other remedy");
  option("--time-limit", flags.time_limit, "SECONDS", "Then give the best so far (default: 600)");
  option("--processes", flags.processes, "N", "Runs at once (default: one for each core)");
  option("--host-memory", flags.host_memory, "SIZE",
         "For all runs together (default: most of what is free)");
  option("--plan", flags.plan, "FILE", "Write the plan of the best option that has one");
  option("-o,--output", flags.output, "FILE", "Also write the JSON there, for `vramcast report`");
  add_job_options(app, kInSearch, flags.options);
  add_json(app, flags.json);
}

}  // namespace vramcast::cli
