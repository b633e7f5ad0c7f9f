#include "cli/parser/command_set.h"

namespace vramcast::cli {
namespace {

void add_question(CLI::App& app, QuestionFlags& flags, Places places = kInQuestion) {
  add_job_options(app, places, flags.options);
  add_json(app, flags.json);
}

void add_simulate(CLI::App& root, CommandSet& commands) {
  auto [app, flags] = commands.add(
      root,
      {"simulate", "Say whether a traced job fits a card, and how fast it runs",
       "simulate --gpu 2080ti --bs 8\nsimulate step.vtrace --gpu t4,a10,4090 --bs 8,16,32\n"
       "simulate step.vtrace --gpu all --max-batch"},
      simulate);
  add_trace(app, flags.trace);
  add_question(app, flags, kInQuestion | kInSimulate);
  app.add_flag("--max-batch", flags.max_batch, "Find the largest batch that fits");
  app.add_option("--max", flags.max, "Find the largest value that fits, of bs or of a --scale")
      ->type_name("NAME");
  app.add_flag("--verify", flags.verify,
               "Also run the traced program again, on a virtual card that can run out");
  app.add_flag("--retrace", flags.retrace, "Answer from a new run of the traced program");
}

void add_explain(CLI::App& root, CommandSet& commands) {
  auto [app, flags] = commands.add(
      root,
      {"explain", "Say what fills the peak, and what looks wrong",
       "vramcast explain step.vtrace\nvramcast explain step.vtrace --gpu t4 --bs 32 --amp fp16"},
      explain);
  add_trace(app, flags.trace);
  add_question(app, flags);
}

void add_diff(CLI::App& root, CommandSet& commands) {
  auto [app, flags] = commands.add(
      root,
      {"diff", "Say where the peaks of two traces differ",
       "vramcast diff before.vtrace after.vtrace\nvramcast diff d4.vtrace yolov5x.vtrace --bs 1"},
      diff);
  app.add_option("a", flags.trace, "A trace, snapshot or profile")->type_name("")->required();
  app.add_option("b", flags.other, "Another; the options hold for both")->type_name("")->required();
  add_question(app, flags);
}

void add_advise(CLI::App& root, CommandSet& commands) {
  auto [app, flags] =
      commands.add(root,
                   {"advise", "Find the cheapest way to make a batch fit",
                    "vramcast advise step.vtrace --gpu 2080ti\n"
                    "vramcast advise step.vtrace --gpu 2080ti --plan plan.json --verify"},
                   advise);
  add_trace(app, flags.trace);
  add_question(app, flags);
  app.add_option("--plan", flags.plan, "Write what to recompute or offload, for vramcast.apply()")
      ->type_name("FILE");
  app.add_flag("--whole-modules", flags.whole_modules,
               "Recompute only single modules, and print the plan as code");
  app.add_flag("--no-offload", flags.no_offload, "Plan nothing that needs host memory");
  app.add_flag("--same-results", flags.only_plan,
               "Leave out the remedies that change the results or the hardware");
  app.add_option("--time-limit", flags.time_limit,
                 "Then give the best so far (default: 60, or 600 with runs)")
      ->type_name("SECONDS");
  app.add_flag("--retrace", flags.retrace,
               "Run the program again, to try what its libraries offer, such as a fused loss");
  app.add_flag("--verify", flags.verify,
               "As --retrace, and run the best remedy on a virtual card that can run out");
}

void add_report(CLI::App& root, CommandSet& commands) {
  auto [app, flags] = commands.add(
      root,
      {"report", "Write one HTML page with the verdict, a timeline, the peak and advice",
       "vramcast report step.vtrace -o report.html\n"
       "vramcast report step.vtrace --gpu t4 --amp fp16 --grid-gpu l4,a10 --grid-bs 8,24"},
      report);
  add_trace(app, flags.trace);
  app.add_option("-o,--output", flags.output, "Where to write (default: NAME.report.html)")
      ->type_name("FILE");
  add_question(app, flags);
  app.add_option("--grid-gpu", flags.grid_gpus,
                 "Cards to compare with, or `all` (default: six, of 8 to 80 GB)")
      ->type_name("NAME,")
      ->allow_extra_args(false);
  app.add_option("--grid-bs", flags.grid_batches,
                 "Batch sizes to compare with (default: four, around --bs)")
      ->type_name("N,")
      ->allow_extra_args(false);
  app.add_option("--time-limit", flags.time_limit,
                 "For the grid, and again for advice; then give what there is (default: 60)")
      ->type_name("SECONDS");
}

}  // namespace

void add_question_commands(CLI::App& root, CommandSet& commands) {
  for (const auto add : {add_simulate, add_explain, add_diff, add_advise, add_report})
    add(root, commands);
}

}  // namespace vramcast::cli
