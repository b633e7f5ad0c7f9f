#include "cli/question.h"

#include "base/input_error.h"
#include "base/installation.h"
#include "cli/trace_view.h"
#include "importers/open_recording.h"
#include "proto/shown_recipe.h"

namespace vramcast::cli {

namespace fs = std::filesystem;

fs::path find_trace(const Flag& named) {
  if (named) return *named;
  std::optional<fs::directory_entry> newest;
  for (const fs::directory_entry& file : fs::directory_iterator(".")) {
    std::error_code unreadable;
    if (file.path().extension() != ".vtrace" || !file.is_regular_file(unreadable)) continue;
    if (!newest || file.last_write_time() > newest->last_write_time()) newest = file;
  }
  if (!newest) {
    throw InputError(
        "no trace is named, and this folder has no .vtrace file; record one with "
        "`trace run yolov3 --bs 16`");
  }
  return newest->path().filename();
}

Recipe typed_recipe(const Flag& named, const std::vector<std::string>& command) {
  Recipe recipe = {
      .workload = named.value_or(""), .words = command, .folder = std::filesystem::current_path()};
  const bool is_notebook = recipe.workload.ends_with(".ipynb");
  if (!command.empty() || !(is_notebook || recipe.workload.ends_with(".py"))) return recipe;
  if (std::error_code error; !std::filesystem::exists(recipe.workload, error))
    throw InputError("there is no file {}", recipe.workload);
  recipe.words = {python_for_workloads()};
  if (is_notebook) recipe.words.insert(recipe.words.end(), {"-m", "vramcast.notebook"});
  recipe.words.push_back(std::exchange(recipe.workload, ""));
  return recipe;
}

Question::Question(const QuestionFlags& flags)
    : jobs(read_jobs(flags.options)), path(find_trace(flags.trace)), engine(open_recording(path)) {}

const Job& Question::only_job(std::string_view command) const {
  if (jobs.size() > 1) {
    throw InputError("{} takes one card, capacity and batch size; `simulate` takes lists", command);
  }
  return jobs.front();
}

std::string Question::title() const {
  return fmt::format("{}: {}; {}", path.string(), what_was_traced(engine.traced()),
                     what_was_seen(engine.traced(), engine.summary()));
}

}  // namespace vramcast::cli
