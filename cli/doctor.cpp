#include <fcntl.h>

#include <algorithm>

#include "base/file.h"
#include "base/input_error.h"
#include "base/installation.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "engine/runner.h"
#include "job/recipe.h"
#include "proto/trace_summary.h"

namespace vramcast::cli {
namespace {

struct Check {
  std::string status;  // ok, note or problem
  std::string name, text;
};
using Checks = std::vector<Check>;

bool has_problem(const Checks& checks) {
  return std::ranges::count(checks, "problem", &Check::status) > 0;
}

// tracer/python/vramcast/doctor.py prints these.
Checks check_python(const std::string& python) {
  if (!std::filesystem::exists(library_folder() / "libcuda.so.1")) {
    return {
        {"problem", "tracer", "it is not in " + library_folder().string() + "; run `make setup`"}};
  }
  const ScratchFolder folder;
  const File answers(folder.path() / "answers", O_WRONLY | O_CREAT);
  const std::string package = folder.path() / "python";
  std::filesystem::create_directory_symlink(library_folder() / "python", package);
  try {
    const int status = wait_for_process(start_process(
        {.arguments = {python, "-m", "vramcast.doctor"},
         .environment = {{"PYTHONPATH",
                          package + ":" + environment_variable("PYTHONPATH").value_or(package)},
                         {"PYTHONSAFEPATH", "1"},
                         {"VRAMCAST_CACHE", cache_folder()}},
         .output = answers.descriptor()}));
    Checks checks;
    for (const std::string& line : split(read_file(folder.path() / "answers").value_or(""), '\n')) {
      if (const auto parts = split(line, '\t'); parts.size() == 3)
        checks.push_back({parts[0], parts[1], parts[2]});
    }
    if (status != 0 || checks.empty()) {
      checks.push_back({"problem", "python",
                        python + " could not run the checks; it must be Python 3.10 or later"});
    }
    return checks;
  } catch (const InputError& error) {
    return {{"problem", "python", std::string(error.what()) + "; name yours with --python"}};
  }
}

Check check_gpu(const std::vector<Card>& cards) {
  if (cards.empty())
    return {"ok", "gpu", "none that CUDA can use, so `trace run` uses the virtual device"};
  const Gpu* known = catalogued(cards.front());
  const std::string found =
      fmt::format("{} with {}, which `trace run` uses unless given --gpu", cards.front().name,
                  to_string(Bytes(cards.front().capacity_bytes)));
  if (known != nullptr) return {"ok", "gpu", found + "; it is " + known->id + " in the catalogue"};
  return {"note", "gpu", found + "; it is not in the catalogue, so its context is estimated"};
}

Check check_tracing(const std::string& python) {
  const ScratchFolder folder;
  const File log(folder.path() / "log", O_WRONLY | O_CREAT | O_APPEND);
  const Recipe trial = {
      .words = {python, "-c",
                "import torch; torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(2, 8, 9, "
                "9).cuda()).sum().backward()"}};
  TraceRequest request = request_for({trial, {}, {}, {&find_gpu(kDefaultGpu)}}, /*enforced=*/false);
  request.output = folder.path() / "trial.vtrace";
  request.program_output = log.descriptor();
  try {
    const pb::Outcome outcome = run_first(request).trace->outcome();
    if (ran_to_its_end(outcome))
      return {"ok", "tracing", "a convolution was traced on the virtual device"};
    return {"problem", "tracing", "a trial on the virtual device failed: " + outcome.error()};
  } catch (const InputError& error) {
    return {"problem", "tracing", error.what()};
  }
}

}  // namespace

ExitCode doctor(const DoctorFlags& flags) {
  const std::string python = flags.python.value_or(python_for_workloads());
  Checks checks = check_python(python);
  checks.push_back(check_gpu(real_cards()));
  if (!has_problem(checks)) checks.push_back(check_tracing(python));

  Json listed = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [status, name, text] : checks) {
    listed.push_back({{"name", name}, {"status", status}, {"text", text}});
    rows.push_back({status, name, text});
  }
  if (flags.json) {
    print_json({{"ready", !has_problem(checks)}, {"checks", listed}});
  } else {
    print_table(rows, "lll");
  }
  return has_problem(checks) ? kDoesNotFit : kAnswered;
}

}  // namespace vramcast::cli
