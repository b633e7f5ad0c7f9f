#include <fmt/core.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/question.h"
#include "cli/status_line.h"
#include "cli/terminal.h"
#include "cli/trace_ending.h"
#include "cli/trace_view.h"
#include "engine/runner.h"
#include "job/recipe.h"
#include "job/values.h"
#include "program/model_inputs.h"
#include "program/stated_batch.h"
#include "proto/ranks.h"
#include "proto/shown_recipe.h"

namespace vramcast::cli {
namespace {

TraceRequest trace_request(const TraceRunFlags& flags) {
  const Job job = read_job(flags.options, typed_recipe(flags.workload, flags.command));
  TraceRequest request = request_for(job, flags.enforce);
  if (flags.host_memory) request.host_memory = parse_capacity(*flags.host_memory, "--host-memory");
  if (flags.output) request.output = *flags.output;
  request.ranks.seeks_kinds = !flags.once;
  request.is_shareable = flags.shareable;
  request.kept.assign(flags.keep.begin(), flags.keep.end());
  request.allows_uploads = flags.allow_uploads;
  request.allows_commands = flags.allow_commands;
  if (flags.json) request.program_output = STDERR_FILENO;
  return request;
}

const char* way_out(const TraceRequest& request, const pb::Outcome& outcome) {
  if (outcome.ending() == pb::Outcome::STUCK) return "bound that loop, or use --compute";
  if (outcome.ending() != pb::Outcome::HOST_MEMORY) return nullptr;
  if (request.recipe.compute()) return "--compute holds every tensor; use it at a smaller batch";
  return "weights take host memory where the program computes with them on the CPU or saves them "
         "there, and with --keep. Fewer DataLoader workers help too";
}

void report_inputs(const pb::Trace& trace) {
  const Program program(trace);
  const ModelInputs inputs(program);
  if (trace.provenance().batch_inferred()) {
    say(fmt::format("the batch size is taken to be {}, from the model's first input{}",
                    trace.provenance().batch(),
                    inputs.batch_may_be_length()
                        ? ", but that looks like a length; state it with --bs"
                        : "; --bs states another"));
  }
  if (const auto mismatch = batch_mismatch(program, inputs)) say(*mismatch);
  if (inputs.vary() && trace.provenance().recipe().steps() > 0 &&
      trace.outcome().ending() != pb::Outcome::PROGRAM_ENDED) {
    say("the inputs differ from step to step; `--steps all` would see the largest");
  }
}

void report_ranks(const pb::Trace& trace) {
  const pb::Ranks& ranks = trace.ranks();
  if (!ranks.gap().empty()) say(ranks.gap());
  if (ranks.run_size() < 2 || ranks.members().empty()) return;
  say(fmt::format("ran {}, which are {}",
                  ranks_text({ranks.run().data(), static_cast<size_t>(ranks.run_size())}),
                  trace.other_ranks().empty()
                      ? "alike"
                      : fmt::format("of {} kinds; what follows is of rank {}, the fullest",
                                    trace.other_ranks_size() + 1, ranks.own())));
}

// On standard error, so that standard output is the program's alone.
void report(const TraceRequest& request, const TraceResult& result) {
  const pb::Outcome& outcome = result.trace->outcome();
  const TraceSummary summary = summarize(*result.trace);
  if (result.cache_was_damaged) say("the cache of compiled kernels was damaged, and is rebuilt");
  if (result.earlier_trace) {
    say(fmt::format("the trace that was there is now {}",
                    result.earlier_trace->filename().string()));
  }
  for (const std::string& name : summary.unmodelled) {
    say(request.is_virtual
            ? fmt::format("the virtual device does not model {}, and refused it", name)
            : fmt::format("{} failed, so the trace lacks kernels or their times", name));
  }
  for (const std::string& what : summary.stand_ins) say(what);
  report_ranks(*result.trace);
  if (!ran_to_its_end(outcome)) {
    say(fmt::format("the program {} after {}{}; {} holds what was recorded until then",
                    how_it_broke_off(outcome), counted(summary.steps, "step"),
                    passed_over_text(summary), request.output.string()));
    if (const char* advice = way_out(request, outcome)) say(advice);
    return;
  }
  if (request.recipe.workload().empty()) report_inputs(*result.trace);
  say(fmt::format("wrote {}: {}{}; {} allocated and {} reserved at the peak",
                  request.output.string(), counted(summary.steps, "step"),
                  passed_over_text(summary), to_string(Bytes(outcome.peak_allocated_bytes())),
                  to_string(Bytes(outcome.peak_reserved_bytes()))));
  if (!summary.unseen.empty()) {
    say(fmt::format("did not reach {}; a higher --time-limit, or --steps all, reaches it",
                    joined(summary.unseen, ", nor ")));
  }
  if (!summary.idle_optimizers.empty()) {
    say(idle_optimizers_text(summary));
  } else if (summary.steps == 0 && summary.has_backward && !summary.has_update) {
    say("no optimizer took a step");
  }
}

void report_further_runs(const TraceRequest& request, const pb::Trace& trace) {
  if (const std::string text = further_runs_text(trace.further_runs()); !text.empty()) {
    say("ran it again " + text);
  }
  if (!takes_batch(request.recipe) && ran_to_its_end(trace.outcome())) {
    say("other batch sizes are inferred; to have them measured, put {bs} where the command takes "
        "its batch size, as in `trace run --bs 32 -- python train.py -b {bs}`");
  }
}

}  // namespace

ExitCode trace_run(const TraceRunFlags& flags) {
  TraceRequest request = trace_request(flags);
  std::optional<StatusLine> status(std::in_place);
  if (status->is_shown()) request.on_progress = [&](const std::string& now) { status->show(now); };
  if (::isatty(STDERR_FILENO) != 0) {
    say(fmt::format(
        "tracing {} on {}", recipe_line(request.recipe),
        request.is_virtual ? "a virtual " + request.gpu_id : "the " + request.card.name));
  }
  const auto on_first = [&](const TraceResult& first) {
    report(request, first);
    if (!flags.once) status->show("running it again, to measure other sizes and cards");
    if (!first.skipped_commands.empty()) {
      say(fmt::format("did not start {}, since training had begun; --allow-commands lets any start",
                      joined(first.skipped_commands, ", ")));
    }
  };
  TraceResult result = flags.once ? run_first(request) : run_and_measure(request, on_first);
  if (flags.once) on_first(result);
  status.reset();
  if (!flags.once) report_further_runs(request, *result.trace);
  if (const std::string line = describe(result.held_back); !line.empty()) say(line);
  const bool has_ended = ran_to_its_end(result.trace->outcome());
  if (flags.json) {
    print_trace_json(request.output, *result.trace);
  } else if (has_ended || result.trace->outcome().ending() == pb::Outcome::OUT_OF_MEMORY) {
    say_verdict(request.output, std::move(result.trace));
  }
  return has_ended ? kAnswered : kProgramFailed;
}

}  // namespace vramcast::cli
