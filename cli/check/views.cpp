#include "cli/check/views.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

Json job_json(const JobOutcome& job) {
  Lines reasons;
  Json results = Json::array();
  if (!job.fault.empty()) reasons.push_back(job.fault);
  for (const Result& result : job.results) {
    for (const std::string& reason : result.reasons) {
      reasons.push_back(fmt::format("{} ({})", reason, result.label()));
    }
    if (!result.json.empty()) results.push_back(Json::parse(result.json));
  }
  return {{"name", job.name},
          {"passed", job.passed()},
          {"reasons", reasons},
          {"results", results},
          {"output", job.output}};
}

}  // namespace

std::string headline_of(const SuiteOutcome& outcome) {
  const std::string all = counted(std::ssize(outcome.jobs), "job");
  if (outcome.passed()) return all + " passed";
  if (outcome.jobs.size() == 1) return all + " failed";
  const auto failed = std::ranges::count(outcome.jobs, false, &JobOutcome::passed);
  return fmt::format("{} of {} failed", failed, all);
}

std::vector<Lines> summary_rows(const SuiteOutcome& outcome) {
  std::vector<Lines> rows = {{"", "job", "config", "gpu"}};
  rows[0].insert(rows[0].end(), gate::kResultColumns.begin(), gate::kResultColumns.end());
  for (const JobOutcome& job : outcome.jobs) {
    if (!job.fault.empty()) rows.push_back({"FAIL", job.name});
    for (const Result& result : job.results) {
      Lines& row = rows.emplace_back(Lines{result.reasons.empty() ? "pass" : "FAIL", job.name,
                                           result.configuration, result.gpu});
      row.insert(row.end(), result.cells.begin(), result.cells.end());
    }
  }
  for (Lines& row : rows) row.resize(kSummaryAlignment.size(), "-");
  return rows;
}

Lines failure_lines(const Result& result) {
  Lines lines = result.reasons;
  if (!result.details.empty()) lines.emplace_back();
  lines.insert(lines.end(), result.details.begin(), result.details.end());
  return lines;
}

Lines failure_lines(const JobOutcome& job) {
  Lines lines = {job.fault};
  for (const std::string& line : job.output) lines.push_back("| " + line);
  return lines;
}

std::vector<Failure> failures_of(const SuiteOutcome& outcome) {
  std::vector<Failure> failures;
  for (const JobOutcome& job : outcome.jobs) {
    if (!job.fault.empty()) failures.push_back({job.name, failure_lines(job)});
    for (const Result& result : job.results) {
      if (result.reasons.empty()) continue;
      failures.push_back({job.name + ", " + result.label(), failure_lines(result)});
    }
  }
  return failures;
}

bool begins_with_mark(const std::filesystem::path& path, std::string_view mark) {
  constexpr size_t kBeginning = 256;
  return File(path, O_RDONLY).read(kBeginning).find(mark) != std::string::npos;
}

void print_outcome_text(const SuiteOutcome& outcome) {
  if (!outcome.jobs.empty()) {
    print_table(summary_rows(outcome), kSummaryAlignment);
    print_line();
  }
  for (const Failure& failure : failures_of(outcome)) {
    print_line(failure.title);
    for (const std::string& line : failure.lines) print_line(line.empty() ? "" : "  " + line);
    print_line();
  }
  for (const std::string& note : outcome.notes) print_paragraph(note);
  if (!outcome.jobs.empty()) print_line(headline_of(outcome));
}

void print_outcome_json(const SuiteOutcome& outcome) {
  Json jobs = Json::array();
  for (const JobOutcome& job : outcome.jobs) jobs.push_back(job_json(job));
  print_json({{"passed", outcome.passed()}, {"jobs", jobs}, {"notes", outcome.notes}});
}

}  // namespace vramcast::cli
