// GitHub's Markdown. All that comes from a suite, a trace or a program stands as code, where
// nothing is a tag, a link or a mention.

#include <fmt/core.h>

#include "base/text.h"
#include "cli/check/views.h"

namespace vramcast::cli {
namespace {

constexpr std::string_view kMarkdownMark = "## vramcast check: ";

// GitHub drops a job summary that is past 1 MiB.
constexpr size_t kRoomForFailures = 600'000;
constexpr size_t kRoomInAll = 1'000'000;

// Longer than any run of them in the text, so that nothing there can close it.
std::string backticks_for(std::string_view text, size_t least) {
  size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    least = std::max(least, run + 1);
  }
  std::string ticks(least, '`');
  return ticks;
}

std::string code_span(std::string_view raw) {
  const std::string text = printable(raw);
  const std::string ticks = backticks_for(text, 1);
  return fmt::format("{0}{1}{2}{1}{0}", ticks, ticks.size() > 1 ? " " : "", text);
}

std::string code_block(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text += printable(line) + "\n";
  return fmt::format("{0}text\n{1}{0}\n", backticks_for(text, 3), text);
}

std::string table_row(const Lines& cells) { return "| " + joined(cells, " | ") + " |\n"; }

std::string result_row(Lines cells) {
  if (cells[0] == "FAIL") cells[0] = "**FAIL**";
  // The job, the configuration and the card. A bar ends a cell even within code.
  for (std::string& name : std::span(cells).subspan(1, 3)) {
    name = joined(split(code_span(name), '|'), "\\|");
  }
  return table_row(cells);
}

// As many of the parts as there is room for.
std::string within(size_t room, const Lines& parts, std::string_view noun) {
  std::string text;
  size_t count = 0;
  while (count < parts.size() && text.size() + parts[count].size() <= room) text += parts[count++];
  if (count == parts.size()) return text;
  return text + fmt::format("\nThere is no room here for {} more.\n",
                            counted(static_cast<std::int64_t>(parts.size() - count), noun));
}

std::string summary_table(const SuiteOutcome& outcome, size_t room) {
  const std::vector<Lines> rows = summary_rows(outcome);
  Lines rules;
  for (const char side : kSummaryAlignment) rules.emplace_back(side == 'r' ? "--:" : "---");
  Lines results;
  for (const Lines& row : std::span(rows).subspan(1)) results.push_back(result_row(row));
  return "\n" + table_row(rows[0]) + table_row(rules) + within(room, results, "row");
}

}  // namespace

const OutputKind kMarkdownOutput = {
    "summary",
    [](const std::filesystem::path& path) { return begins_with_mark(path, kMarkdownMark); },
    "--markdown"};

std::string markdown_of(const SuiteOutcome& outcome) {
  Lines failures;
  for (const Failure& one : failures_of(outcome)) {
    failures.push_back(fmt::format("\n### {}\n\n{}", code_span(one.title), code_block(one.lines)));
  }
  const std::string details = within(kRoomForFailures, failures, "failure");
  return fmt::format(
      "{}{}\n{}{}{}", kMarkdownMark, headline_of(outcome),
      outcome.jobs.empty() ? "" : summary_table(outcome, kRoomInAll - details.size()), details,
      outcome.notes.empty() ? "" : "\n" + code_block(outcome.notes));
}

}  // namespace vramcast::cli
