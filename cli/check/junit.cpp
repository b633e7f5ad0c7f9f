// JUnit XML: a test suite for each job, and a test case for each configuration and card.

#include <pugixml.hpp>
#include <sstream>

#include "base/text.h"
#include "cli/check/views.h"

namespace vramcast::cli {
namespace {

constexpr const char* kJunitName = "vramcast check";

void set_attribute(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name) = printable(value).c_str();
}

pugi::xml_node add_case(pugi::xml_node suite, const JobOutcome& job, std::string_view name) {
  const pugi::xml_node test = suite.append_child("testcase");
  set_attribute(test, "classname", job.name);
  set_attribute(test, "name", name);
  return test;
}

// The first line is a reason, whose id is the problem's type.
void add_problem(pugi::xml_node test, const char* kind, const Lines& lines) {
  const pugi::xml_node problem = test.append_child(kind);
  set_attribute(problem, "type", lines.front().substr(0, lines.front().find(':')));
  set_attribute(problem, "message", lines.front());
  std::string text;
  for (const std::string& line : lines) text += printable(line) + "\n";
  problem.text().set(text.c_str());
}

void add_counts(pugi::xml_node node) {
  node.append_attribute("tests") = node.select_nodes(".//testcase").size();
  node.append_attribute("failures") = node.select_nodes(".//failure").size();
  node.append_attribute("errors") = node.select_nodes(".//error").size();
}

}  // namespace

const OutputKind kJunitOutput = {
    "JUnit report of vramcast",
    [](const std::filesystem::path& path) { return begins_with_mark(path, kJunitName); },
    "--junit"};

std::string junit_of(const SuiteOutcome& outcome) {
  pugi::xml_document document;
  pugi::xml_node all = document.append_child("testsuites");
  set_attribute(all, "name", kJunitName);
  for (const JobOutcome& job : outcome.jobs) {
    const pugi::xml_node suite = all.append_child("testsuite");
    set_attribute(suite, "name", job.name);
    if (!job.fault.empty()) add_problem(add_case(suite, job, "trace"), "error", failure_lines(job));
    for (const Result& result : job.results) {
      const pugi::xml_node test = add_case(suite, job, result.label());
      if (result.reasons.empty()) continue;
      add_problem(test, result.json.empty() ? "error" : "failure", failure_lines(result));
    }
    add_counts(suite);
  }
  add_counts(all);
  std::ostringstream text;
  document.save(text, "  ");
  return text.str();
}

}  // namespace vramcast::cli
