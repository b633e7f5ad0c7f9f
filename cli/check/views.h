#pragma once

// A suite's outcome, four ways. None holds a date or a duration of the run itself, so the same
// outcome gives the same bytes.

#include "base/output_file.h"
#include "gate/findings.h"

namespace vramcast::cli {

using gate::JobOutcome;
using gate::Lines;
using gate::Result;
using gate::SuiteOutcome;

// As words, cells and JSON.
Result result_of(const std::string& configuration, const gate::Findings& findings,
                 const TraceSummary& summary);

void print_outcome_text(const SuiteOutcome& outcome);
void print_outcome_json(const SuiteOutcome& outcome);

std::string markdown_of(const SuiteOutcome& outcome);
extern const OutputKind kMarkdownOutput;

std::string junit_of(const SuiteOutcome& outcome);
extern const OutputKind kJunitOutput;

// The words that they share.

// "2 of 5 jobs failed".
std::string headline_of(const SuiteOutcome& outcome);

// A heading, then a row for each result, and for each job that has none.
std::vector<Lines> summary_rows(const SuiteOutcome& outcome);
inline constexpr std::string_view kSummaryAlignment = "llllrlrrrrr";

Lines failure_lines(const Result& result);
Lines failure_lines(const JobOutcome& job);  // of its fault

struct Failure {
  std::string title;
  Lines lines;
};
std::vector<Failure> failures_of(const SuiteOutcome& outcome);

// Whether the file's first bytes hold the mark.
bool begins_with_mark(const std::filesystem::path& path, std::string_view mark);

}  // namespace vramcast::cli
