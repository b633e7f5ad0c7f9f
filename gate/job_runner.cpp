#include "gate/job_runner.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/output_file.h"
#include "base/secret_names.h"
#include "base/secrets.h"
#include "base/text.h"
#include "engine/runner.h"
#include "gate/job_trace.h"
#include "proto/trace_file.h"

namespace vramcast::gate {

// How a worker hands its outcome back. It goes as CBOR, since the text need not be UTF-8.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, configuration, gpu, cells, reasons, details, json)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobOutcome, name, fault, output, results)

namespace {

constexpr const char* kOutcomeFile = "outcome";
constexpr const char* kFiguresFile = "figures";

void keep_trace(const std::filesystem::path& trace, const std::filesystem::path& path) {
  OutputFile kept(path, kTraceOutput);
  copy_file(trace, kept.partial(), std::filesystem::copy_options::overwrite_existing);
  kept.finish();
}

void work_on(const SuiteJob& job, const Terms& terms, const std::filesystem::path& folder,
             const std::optional<ForkServers>& servers) {
  JobOutcome outcome = {job.name};
  try {
    const std::filesystem::path trace = folder / "job.vtrace";
    make_job_trace(job.source, terms.suite_folder, trace,
                   servers ? servers->folder() : std::nullopt);
    if (terms.keep) keep_trace(trace, *terms.keep / kept_name(job.name, ".vtrace"));
    Baseline figures;
    outcome.results = judge_job(job, trace, terms, figures[job.name]);
    write_atomically(folder / kFiguresFile, baseline_text(figures));
  } catch (const JobFault& fault) {
    outcome.fault = fault.what();
  } catch (const std::exception& error) {
    outcome = {job.name, fmt::format("no-answer: {}: {}", job.place, error.what())};
  }
  std::string bytes;
  nlohmann::json::to_cbor(outcome, bytes);
  write_atomically(folder / kOutcomeFile, bytes);
}

// Those of its command, and of the variables that it is given, as if `env` set them.
Secrets secrets_of(const Source& source) {
  constexpr size_t kShortestSecret = 4;  // USE_AUTH=1 is a switch
  std::vector<std::string> words;
  for (const auto& [name, value] : source.environment) {
    if (value.size() >= kShortestSecret) words.push_back(fmt::format("{}={}", name, value));
  }
  for (char** one = environ; *one != nullptr; ++one) {
    const std::string_view variable = *one;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (variable.size() > name.size() + kShortestSecret && name != "PWD" && names_a_secret(name)) {
      words.emplace_back(variable);
    }
  }
  words.insert(words.end(), source.run.recipe.words.begin(), source.run.recipe.words.end());
  return Secrets(words);
}

Lines last_lines(const std::filesystem::path& path, const Secrets& secrets) {
  constexpr std::uint64_t kBytesRead = 8192;
  constexpr size_t kLinesKept = 20;
  File log(path, O_RDONLY);
  // More than is shown, since a secret that is cut in two would not be known.
  log.seek(log.size() - std::min(log.size(), 2 * kBytesRead));
  std::string text = secrets.hidden_in(log.read(2 * kBytesRead));
  text.erase(0, text.size() - std::min<size_t>(text.size(), kBytesRead));
  std::ranges::replace(text, '\r', '\n');
  Lines lines = split(text, '\n');
  std::erase_if(lines, [](const std::string& line) { return trimmed(line).empty(); });
  lines.erase(lines.begin(),
              lines.end() - static_cast<std::ptrdiff_t>(std::min(lines.size(), kLinesKept)));
  return lines;
}

JobOutcome outcome_in(const std::filesystem::path& folder, const SuiteJob& job,
                      const WorkerEnd& end) {
  JobOutcome outcome = {job.name};
  if (end.took_too_much) {
    outcome.fault = host_memory_fault(job.source.host_memory);
  } else if (const std::optional<std::string> bytes = read_file(folder / kOutcomeFile)) {
    outcome = nlohmann::json::from_cbor(*bytes).get<JobOutcome>();
  } else {
    outcome.fault =
        fmt::format("no-answer: vramcast's process for this job ended early ({})",
                    WIFSIGNALED(end.status) ? ::strsignal(WTERMSIG(end.status)) : "it exited");
  }
  if (outcome.fault.empty()) return outcome;
  const Secrets secrets = secrets_of(job.source);
  // After its id, a fault may quote the program's exception.
  const size_t text = outcome.fault.find(':') + 1;
  outcome.fault = outcome.fault.substr(0, text) + secrets.hidden_in(outcome.fault.substr(text));
  outcome.output = last_lines(folder / kWorkerLog, secrets);
  return outcome;
}

}  // namespace

FinishedJobs run_jobs(std::span<const SuiteJob> jobs, const Terms& terms,
                      const WorkerBudget& budget) {
  FinishedJobs finished = {std::vector<JobOutcome>(jobs.size())};
  std::vector<Bytes> reservations;
  for (const SuiteJob& job : jobs) reservations.push_back(job.source.host_memory);
  const auto has_program = [](const SuiteJob& job) { return !job.source.trace; };
  std::optional<ForkServers> servers;
  if (std::ranges::count_if(jobs, has_program) > 1) servers.emplace();
  size_t count = 0;
  const auto work = [&](size_t i, const std::filesystem::path& folder) {
    work_on(jobs[i], terms, folder, servers);
  };
  const auto finish = [&](size_t i, const std::filesystem::path& folder, const WorkerEnd& end) {
    const JobOutcome& outcome = finished.outcomes[i] = outcome_in(folder, jobs[i], end);
    if (outcome.passed()) finished.figures.merge(read_baseline(folder / kFiguresFile).value());
    terms.say(fmt::format("{} of {}: {} {}", ++count, jobs.size(), outcome.name,
                          outcome.passed() ? "passed" : "failed"));
  };
  finished.interruption = run_workers({reservations, work, finish}, budget);
  return finished;
}

}  // namespace vramcast::gate
