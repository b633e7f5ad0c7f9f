#include "cli/rerun.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/input_error.h"
#include "base/installation.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "proto/shown_recipe.h"
#include "simulator/imported/import_doubts.h"
#include "tracer/launcher/launcher.h"
#include "tracer/launcher/recipe.h"
#include "tracer/launcher/shareable.h"

namespace vramcast::cli {
namespace {

// Only such variables are ever recorded, so any other was put there to be acted on.
bool is_library_setting(const std::string& name) {
  return name.find('=') == std::string::npos &&
         (name.starts_with("PYTORCH_") || name.starts_with("CUBLAS") ||
          name.starts_with("TORCH_CUBLAS") || name == "CUDA_MODULE_LOADING");
}

void show(const TraceRequest& request) {
  const pb::Recipe& recipe = request.recipe;
  std::vector<std::string> settings;
  for (const auto& [name, value] : request.settings)
    settings.push_back(fmt::format("{}={}", name, value));
  const std::string command =
      recipe.workload().empty()
          ? fmt::format("{} (in {})", command_line_for(recipe, request.batch), recipe.folder())
          : fmt::format("{} --bs {}", recipe_line(recipe), request.batch);
  say(fmt::format("running on a virtual {}: {}{}{}", request.gpu_id, shell_line(settings),
                  settings.empty() ? "" : " ", command));
}

LoadedTrace run_again(const pb::Provenance& traced, const Scenario& scenario, bool enforced) {
  const ScratchFolder folder;
  const File log(folder.path() / "log", O_WRONLY | O_CREAT | O_APPEND);
  TraceRequest request = {.recipe = traced.recipe(),
                          .batch = traced.batch_inferred() ? 0 : scenario.batch,
                          .gpu_id = scenario.gpu->id,
                          .card = virtual_card(*scenario.gpu, scenario.capacity + scenario.spill,
                                               scenario.taken + scenario.loaded.bytes, enforced),
                          .settings = settings_of(traced),
                          .output = folder.path() / "again.vtrace",
                          .program_output = log.descriptor()};
  std::erase_if(request.settings, [](const auto& one) { return !is_library_setting(one.first); });
  // Both names are set, since either may be in our own environment.
  const std::string settings =
      scenario.allocator_settings.value_or(traced_allocator_settings(traced));
  for (const char* name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (!settings.empty() || environment_variable(name) || request.settings.contains(name)) {
      request.settings[name] = settings;
    }
  }
  check_recipe(request.recipe);
  if (request.recipe.workload().empty()) {
    if (!std::filesystem::is_directory(request.recipe.folder())) {
      throw InputError("the traced command ran in {}, which is not here", request.recipe.folder());
    }
  } else {
    request.recipe.clear_folder();
  }
  show(request);

  LoadedTrace trace = run_traced(request).trace;
  const bool ran_out = trace->outcome().ending() == pb::Outcome::OUT_OF_MEMORY;
  if (ran_to_its_end(trace->outcome()) || (enforced && ran_out)) return trace;
  constexpr size_t kLinesShown = 10;
  const std::string printed =
      secrets_of(request.recipe).hidden_in(read_file(folder.path() / "log").value_or(""));
  const std::vector<std::string> lines = split(trimmed(printed), '\n');
  for (size_t i = lines.size() - std::min(lines.size(), kLinesShown); i < lines.size(); ++i) {
    say("| " + lines[i]);
  }
  throw RerunFailed(fmt::format("the program did not run to its end this time ({}) {}",
                                ending_name(trace->outcome()), trace->outcome().error()));
}

}  // namespace

void require_program(const pb::Provenance& traced, std::string_view flag) {
  require_full_trace(traced, flag);
  if (!is_withheld(traced.recipe())) return;
  throw InputError(
      "{} runs the traced program again, and this trace was made with --shareable, which leaves "
      "that out; trace it without",
      flag);
}

bool can_rerun(const pb::Provenance& traced, std::int64_t batch) {
  return batch == traced.batch() || takes_batch(traced.recipe());
}

LoadedTrace retrace(const pb::Provenance& traced, const Scenario& scenario) {
  if (!can_rerun(traced, scenario.batch)) {
    throw InputError(
        "--retrace cannot change this command's batch size; trace it with {{bs}} where it takes "
        "one, as in `trace run --bs 32 -- python train.py -b {{bs}}`");
  }
  return run_again(traced, scenario, false);
}

Verified verify(const pb::Provenance& traced, const Scenario& scenario) {
  const LoadedTrace trace = run_again(traced, scenario, true);
  const pb::Outcome& outcome = trace->outcome();
  if (const TraceSummary summary = summarize(*trace);
      ran_to_its_end(outcome) && !summary.idle_optimizers.empty()) {
    throw ProgramRefusal("in the new run, {}", idle_optimizers_text(summary));
  }
  const std::string settings = traced_allocator_settings(trace->provenance());
  const bool overrode = scenario.allocator_settings && settings != *scenario.allocator_settings;
  return {ran_to_its_end(outcome), Bytes(outcome.peak_allocated_bytes()),
          Bytes(outcome.peak_reserved_bytes()), overrode ? std::optional(settings) : std::nullopt};
}

}  // namespace vramcast::cli
