#include "cli/trace_run.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/installation.h"
#include "base/limits.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/terminal.h"
#include "cli/trace_view.h"
#include "cli/what_if_flags.h"
#include "proto/shown_recipe.h"
#include "simulator/stated_batch.h"
#include "tracer/launcher/launcher.h"
#include "tracer/launcher/real_cards.h"
#include "tracer/launcher/recipe.h"

namespace vramcast::cli {
namespace {

namespace fs = std::filesystem;

// A local configuration is stored by its full path, so that it is found again from any folder.
std::string portable(const std::string& workload) {
  constexpr std::string_view kHub = "hf:";
  if (!workload.starts_with(kHub)) return workload;
  const fs::path path = workload.substr(kHub.size());
  std::error_code error;
  const bool is_local = fs::is_regular_file(path, error) || fs::exists(path / "config.json", error);
  return is_local && !path.empty() ? "hf:" + fs::absolute(path).lexically_normal().string()
                                   : workload;
}

pb::Recipe recipe_from(const TraceRunFlags& flags) {
  pb::Recipe recipe;
  recipe.set_workload(portable(flags.workload.value_or("")));
  for (const std::string& word : flags.command) recipe.add_command(word);
  if (!flags.command.empty()) recipe.set_folder(fs::current_path());
  auto& options = *recipe.mutable_workload_options();
  if (flags.size) options["size"] = trimmed(*flags.size);
  if (flags.sequence) options["seq"] = trimmed(*flags.sequence);
  add_to_recipe(flags.changes, recipe);
  for (const std::string& scale : list_items(flags.scales)) set_scale(recipe, scale);
  if (!flags.steps) {
    recipe.set_steps(kDefaultSteps);
  } else if (*flags.steps != "all") {
    recipe.set_steps(static_cast<std::int32_t>(parse_count(*flags.steps, "--steps", kMostSteps)));
  }
  if (flags.devices) {
    recipe.set_devices(
        static_cast<std::int32_t>(parse_count(*flags.devices, "--devices", kMostDevices)));
  }
  recipe.set_compute(flags.compute);
  if (flags.seed) recipe.set_seed(parse_seed(*flags.seed));
  check_recipe(recipe);
  return recipe;
}

bool asks_for_virtual_device(const TraceRunFlags& flags) {
  return flags.memory || flags.taken || flags.enforce || flags.changes.world || flags.devices ||
         flags.compute;
}

}  // namespace

TraceRequest trace_request(const TraceRunFlags& flags) {
  TraceRequest request;
  request.batch = flags.batch ? parse_count(*flags.batch, "--bs", kLargestBatch) : 0;
  request.recipe = recipe_from(flags);
  if (flags.host_memory) request.host_memory = parse_capacity(*flags.host_memory, "--host-memory");
  const Flag named = flags.gpu ? flags.gpu : environment_variable("VRAMCAST_GPU");
  if (!named && !asks_for_virtual_device(flags)) request.real_cards = real_cards();
  request.is_virtual = request.real_cards.empty();
  if (request.is_virtual) {
    const Gpu& gpu = find_gpu(named.value_or(std::string(kDefaultGpu)));
    request.gpu_id = gpu.id;
    request.card = virtual_card(gpu, flags.memory ? parse_capacity(*flags.memory) : gpu.capacity(),
                                parse_taken(flags.taken), flags.enforce);
  } else {
    request.card = request.real_cards.front();
  }
  request.output = flags.output.value_or(default_trace_name(request.recipe, request.batch));
  request.is_shareable = flags.shareable;
  request.kept.assign(flags.keep.begin(), flags.keep.end());
  request.allows_uploads = flags.allow_uploads;
  if (flags.json) request.program_output = STDERR_FILENO;
  return request;
}

std::string how_it_broke_off(const pb::Outcome& outcome) {
  switch (outcome.ending()) {
    case pb::Outcome::FAILED:
      return fmt::format("failed ({})", outcome.error());
    case pb::Outcome::OUT_OF_MEMORY:
      return "ran out of memory";
    case pb::Outcome::SIZE_LIMIT:
      return "was stopped at the limit of a trace's size";
    case pb::Outcome::HOST_MEMORY:
      return fmt::format("was stopped before it used up the host's memory ({})", outcome.error());
    case pb::Outcome::STUCK:
      return fmt::format("was stopped in a loop on a guessed value ({})", outcome.error());
    default:
      return "was interrupted";
  }
}

namespace {

const char* way_out(const TraceRequest& request, const pb::Outcome& outcome) {
  if (outcome.ending() == pb::Outcome::STUCK) return "bound that loop, or use --compute";
  if (outcome.ending() != pb::Outcome::HOST_MEMORY) return nullptr;
  if (request.recipe.compute()) return "--compute holds every tensor; use it at a smaller batch";
  return "a model that is built or loaded on the CPU takes its full size there: build it under "
         "`with torch.device(\"cuda\"):`, or trace its configuration as `hf:NAME`. Fewer "
         "DataLoader "
         "workers help too";
}

void report_guesses(const TraceSummary& summary) {
  constexpr std::int64_t kMostShown = 8;
  std::int64_t shaping = 0;
  for (const GuessSite& guess : summary.guesses) {
    if (guess.decides_shape && ++shaping <= kMostShown) {
      say("guessed a value at " + describe_guess(guess));
    }
  }
  if (shaping > kMostShown) {
    say(fmt::format("and at {} more, which `trace info` lists", shaping - kMostShown));
  }
}

void report_inputs(const pb::Trace& trace) {
  const CallTree tree(trace);
  const ModelInputs inputs(tree);
  if (trace.provenance().batch_inferred()) {
    say(fmt::format("the batch size is taken to be {}, from the model's first input{}",
                    trace.provenance().batch(),
                    inputs.batch_may_be_length()
                        ? ", but that looks like a length; state it with --bs"
                        : "; --bs states another"));
  }
  if (const auto mismatch = batch_mismatch(tree, inputs)) say(*mismatch);
  if (inputs.vary() && trace.outcome().ending() != pb::Outcome::PROGRAM_ENDED) {
    say("the inputs differ from step to step; `--steps all` would see the largest");
  }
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
  report_guesses(summary);
  if (!ran_to_its_end(outcome)) {
    say(fmt::format("the program {} after {}; {} holds what was recorded until then",
                    how_it_broke_off(outcome), counted(summary.steps, "step"),
                    request.output.string()));
    if (const char* advice = way_out(request, outcome)) say(advice);
    return;
  }
  if (request.recipe.workload().empty()) report_inputs(*result.trace);
  say(fmt::format("wrote {}: {}; {} allocated and {} reserved at the peak", request.output.string(),
                  counted(summary.steps, "step"), to_string(Bytes(outcome.peak_allocated_bytes())),
                  to_string(Bytes(outcome.peak_reserved_bytes()))));
  if (!summary.idle_optimizers.empty()) {
    say(idle_optimizers_text(summary));
  } else if (summary.steps == 0 && summary.has_backward && !summary.has_update) {
    say("no optimizer took a step");
  }
}

}  // namespace

ExitCode trace_run(const TraceRunFlags& flags) {
  const TraceRequest request = trace_request(flags);
  if (::isatty(STDERR_FILENO) != 0) {
    say(fmt::format(
        "tracing {} on {}", recipe_line(request.recipe),
        request.is_virtual ? "a virtual " + request.gpu_id : "the " + request.card.name));
  }
  const TraceResult result = run_traced(request);
  report(request, result);
  if (const std::string line = describe(result.held_back); !line.empty()) say(line);
  if (flags.json) print_trace_json(request.output, *result.trace);
  return ran_to_its_end(result.trace->outcome()) ? kAnswered : kProgramFailed;
}

}  // namespace vramcast::cli
