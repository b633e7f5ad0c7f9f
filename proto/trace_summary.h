#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

// Reads of unknown values at one source line, by one operator.
struct GuessSite {
  std::string source;
  std::string within;  // the line of a library that it called, if the read was there
  std::string op;
  std::int64_t count = 0;
  bool decides_shape = false;
};

// What a trace holds, in counts.
struct TraceSummary {
  std::int64_t steps = 0;
  std::int64_t steps_passed_over = 0;  // by --steps auto; they are not among `steps`
  bool reached_end = false;
  bool is_auto = false;
  std::vector<std::string> unseen;
  bool has_backward = false;
  bool has_validation = false;
  bool has_update = false;  // some optimizer stepped, though perhaps no step ended
  std::vector<std::string> idle_optimizers;
  std::int64_t allocations = 0;
  std::int64_t starting_allocations = 0;  // of those, alive when an imported recording began
  std::int64_t failed_allocations = 0;
  std::int64_t operators = 0;
  std::int64_t kernels = 0;
  // The sum of the measured kernel times in the last step that has any.
  std::optional<double> step_kernel_ms;
  std::int64_t repeated_passes = 0;  // left out of the trace
  std::int64_t saved_tensors = 0;
  std::vector<GuessSite> guesses;
  std::vector<std::string> unmodelled;
  std::vector<std::string> approximated;
  std::vector<std::string> stand_ins;
  std::vector<std::string> switches;  // by name
  std::vector<std::string> import_flaws;
  bool unseen_start = false;
};

TraceSummary summarize(const pb::Trace& trace);

// Whether it tells what became of an optimizer.
bool is_about_optimizer(const pb::Event& event);

// The names of those that were built, and whose parameters were never updated.
std::vector<std::string> idle_optimizers(const pb::Trace& trace);

// "AdamW at train.py:17 was built and never stepped, so ...". There must be one.
std::string idle_optimizers_text(const TraceSummary& summary);

// Whether the program ran as far as it was meant to.
bool ran_to_its_end(const pb::Outcome& outcome);

// What a verdict from the trace speaks of: "the whole run", or "the first 3 steps only".
std::string coverage_text(const pb::Provenance& provenance, const TraceSummary& summary);

// "out-of-memory" and the like.
std::string ending_name(const pb::Outcome& outcome);

// "trace", or for one that was imported "snapshot" or "profile".
std::string source_name(const pb::Provenance& provenance);

// "failed (exit code 1)", to follow "the program".
std::string how_it_broke_off(const pb::Outcome& outcome);

// "train.py:41 (aten::nonzero, 3 times, decides a shape)"
std::string describe_guess(const GuessSite& guess);

// Throws InputError if the trace was imported, saying that `question` needs a full one.
void require_full_trace(const pb::Provenance& provenance, std::string_view question);

// Its id in the catalogue, or else its name.
const std::string& gpu_label(const pb::Device& device);

// "9.28.1" for 92801.
std::string cudnn_version_name(std::int64_t version);

// Sorted, as protobuf's own map is not.
std::map<std::string, std::string> settings_of(const pb::Provenance& provenance);

}  // namespace vramcast
