#pragma once

#include <filesystem>

#include "engine/answers.h"
#include "proto/trace_summary.h"

namespace vramcast::cli {

struct Answers {
  std::filesystem::path path;
  const pb::Provenance& provenance;
  const TraceSummary& summary;
  std::vector<Answer> list;
};

const char* verdict_name(Verdict verdict);
// Where it failed and on what request, as pairs of a label and a text.
std::vector<std::vector<std::string>> failure_rows(const OutOfMemory& oom);
void print_verdict(const Prediction& prediction);
void print_assumptions(const std::vector<Answer>& list);
void print_limits(const SizeLimits& limits);
void print_answers_text(const Answers& answers);
void print_answers_json(const Answers& answers);

}  // namespace vramcast::cli
