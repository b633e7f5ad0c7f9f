#include <csignal>

#include "base/file.h"
#include "base/input_error.h"
#include "base/text.h"
#include "cli/check/views.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "gate/job_runner.h"
#include "job/values.h"

namespace vramcast::cli {

using gate::Baseline;
using gate::Configuration;
using gate::FinishedJobs;
using gate::Suite;
using gate::SuiteJob;
using gate::SuiteOutcome;
using gate::Terms;

namespace {

std::vector<SuiteJob> named_jobs(const Suite& suite, const CheckFlags& flags) {
  for (const std::string& name : flags.jobs) {
    if (std::ranges::count(suite.jobs, name, &SuiteJob::name) > 0) continue;
    const auto distance = [&](const SuiteJob& job) { return edit_distance(name, job.name); };
    throw InputError("{} has no job '{}'; the nearest is '{}'", flags.file, name,
                     std::ranges::min_element(suite.jobs, {}, distance)->name);
  }
  std::vector<SuiteJob> jobs;
  std::ranges::copy_if(suite.jobs, std::back_inserter(jobs), [&](const SuiteJob& job) {
    return flags.jobs.empty() || std::ranges::count(flags.jobs, job.name) > 0;
  });
  return jobs;
}

// Dealt out in turn, since neighbours in a file tend to be of one size.
std::vector<SuiteJob> shard_of(const std::vector<SuiteJob>& jobs, const std::string& shard) {
  constexpr std::int64_t kMostShards = 10'000;
  const std::vector<std::string> parts = split(shard, '/');
  if (parts.size() != 2) throw InputError("--shard takes I/N, as in 1/4, not '{}'", shard);
  const std::int64_t count = parse_count(parts[1], "N of --shard I/N", kMostShards);
  std::vector<SuiteJob> own;
  for (auto i = parse_count(parts[0], "I of --shard I/N", count) - 1; i < std::ssize(jobs);
       i += count) {
    own.push_back(jobs[static_cast<size_t>(i)]);
  }
  return own;
}

std::vector<SuiteJob> chosen_jobs(const Suite& suite, const CheckFlags& flags) {
  std::vector<SuiteJob> jobs = shard_of(named_jobs(suite, flags), flags.shard.value_or("1/1"));
  for (SuiteJob& job : jobs) {
    for (Configuration& one : job.configurations) one.limits.strict |= flags.strict;
  }
  return jobs;
}

WorkerBudget budget_for(const std::vector<SuiteJob>& jobs, const CheckFlags& flags) {
  const WorkerBudget budget = read_budget(flags.processes, flags.host_memory);
  if (!flags.host_memory) return budget;
  for (const SuiteJob& job : jobs) {
    if (job.source.host_memory <= budget.host_memory) continue;
    throw InputError(
        "{}: '{}' may take {}, which is more than --host-memory; lower its 'host-memory'",
        job.place, job.name, to_string(job.source.host_memory));
  }
  return budget;
}

void make_folder_for(const std::filesystem::path& file) {
  std::error_code error;
  create_directories(absolute(file).parent_path(), error);
  if (error) throw InputError("cannot make a folder for {}: {}", file.string(), error.message());
}

// It is opened before the jobs run, so that a bad path is refused at once.
class ReportFile {
 public:
  ReportFile(const Flag& path, const OutputKind& kind) {
    if (!path) return;
    if (!path->empty()) make_folder_for(*path);
    file_.emplace(*path, kind);
  }

  void write(std::string (*view)(const SuiteOutcome&), const SuiteOutcome& outcome) {
    if (!file_) return;
    write_atomically(file_->partial(), view(outcome));
    file_->finish();
  }

 private:
  std::optional<OutputFile> file_;
};

// Other jobs' entries stay, unless the suite no longer has them.
std::string record(const Suite& suite, const Baseline& figures) {
  const bool has_changed = gate::update_baseline(suite.baseline, [&](Baseline& baseline) {
    for (const auto& [name, own] : figures) baseline[name] = own;
    std::erase_if(baseline, [&](const auto& one) {
      return std::ranges::count(suite.jobs, one.first, &SuiteJob::name) == 0;
    });
  });
  return fmt::format(fmt::runtime(has_changed ? "Wrote {}." : "{} stays as it was."),
                     suite.baseline.string());
}

Baseline merged(const std::vector<std::string>& paths) {
  Baseline all;
  for (const std::string& path : paths) {
    const std::optional<Baseline> part = gate::read_baseline(path);
    if (!part) throw InputError("there is no baseline {} to merge", path);
    for (const auto& [name, figures] : *part) {
      if (all.emplace(name, figures).second) continue;
      throw InputError("{} has '{}', as a file before it does; give each shard a new --baseline",
                       path, name);
    }
  }
  return all;
}

// Sets `interruption` if a signal came first.
SuiteOutcome run_suite(const Suite& suite, const CheckFlags& flags, int& interruption) {
  const std::vector<SuiteJob> jobs = chosen_jobs(suite, flags);
  const WorkerBudget budget = budget_for(jobs, flags);
  Terms terms = {
      suite.folder, gate::read_baseline(suite.baseline), flags.update, flags.keep, result_of, say};
  if (!terms.baseline && suite.asks_for_baseline) terms.baseline.emplace();
  if (terms.keep) make_folder_for(*terms.keep / "traces");

  FinishedJobs finished = gate::run_jobs(jobs, terms, budget);
  interruption = finished.interruption;
  SuiteOutcome outcome = {std::move(finished.outcomes)};
  if (interruption != 0) return outcome;
  if (jobs.empty()) outcome.notes.emplace_back("This shard has no jobs.");
  if (flags.update) {
    outcome.notes.push_back(record(suite, finished.figures));
    if (!outcome.passed())
      outcome.notes.emplace_back("A job that fails keeps the entry that it had.");
  } else if (!terms.baseline) {
    outcome.notes.push_back(fmt::format("Growth is not checked until --update has written {}.",
                                        suite.baseline.string()));
  }
  return outcome;
}

ExitCode check_and_report(const CheckFlags& flags, int& interruption) {
  Suite suite = gate::read_suite(flags.file);
  if (flags.baseline) {
    suite.baseline = *flags.baseline;
    suite.asks_for_baseline = true;
  }
  if (!suite.baseline.has_filename()) throw InputError("the baseline must be a file's name");
  if (flags.update || !flags.merge.empty()) make_folder_for(suite.baseline);
  ReportFile junit(flags.junit, kJunitOutput);
  ReportFile markdown(flags.markdown, kMarkdownOutput);
  const SuiteOutcome outcome = flags.merge.empty()
                                   ? run_suite(suite, flags, interruption)
                                   : SuiteOutcome{.notes = {record(suite, merged(flags.merge))}};
  if (interruption != 0) return kDoesNotFit;
  junit.write(junit_of, outcome);
  markdown.write(markdown_of, outcome);
  (flags.json ? print_outcome_json : print_outcome_text)(outcome);
  return outcome.passed() ? kAnswered : kDoesNotFit;
}

}  // namespace

ExitCode check(const CheckFlags& flags) {
  int interruption = 0;
  const ExitCode code = check_and_report(flags, interruption);
  // Now that all is tidy, the signal has its usual effect.
  if (interruption != 0) std::raise(interruption);
  return code;
}

}  // namespace vramcast::cli
