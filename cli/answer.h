#pragma once

#include <filesystem>

#include "proto/trace_summary.h"
#include "simulator/prediction.h"

namespace vramcast::cli {

// What PyTorch itself counted in a run on a virtual card that could run out.
struct Verified {
  bool fits = false;
  Bytes peak_allocated, peak_reserved;
  std::optional<std::string> own_settings;  // that the program put in place of those asked for
};

struct Answer {
  Prediction prediction;
  std::optional<BatchLimits> limits;
  std::optional<Verified> verified;
};

struct Answers {
  std::filesystem::path path;
  const pb::Provenance& provenance;
  const TraceSummary& summary;
  std::vector<Answer> list;
};

const char* verdict_name(Verdict verdict);
// The first few of a call's shapes.
std::string inputs_line(const std::vector<std::string>& shapes);
// Where it failed and on what request, as pairs of a label and a text.
std::vector<std::vector<std::string>> failure_rows(const OutOfMemory& oom);
void print_verdict(const Prediction& prediction);
void print_assumptions(const std::vector<Answer>& list);
void print_limits(const BatchLimits& limits);
void print_answers_text(const Answers& answers);
void print_answers_json(const Answers& answers);

}  // namespace vramcast::cli
