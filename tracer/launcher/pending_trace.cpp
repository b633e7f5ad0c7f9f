#include "tracer/launcher/pending_trace.h"

#include <map>
#include <tuple>

#include "base/file.h"
#include "base/input_error.h"
#include "proto/shown_recipe.h"
#include "proto/trace_file.h"
#include "proto/trace_reader.h"
#include "proto/trace_summary.h"
#include "proto/trace_writer.h"
#include "tracer/launcher/shareable.h"

namespace vramcast {
namespace fs = std::filesystem;

PendingTrace::PendingTrace(const fs::path& output, const pb::Provenance& provenance)
    : output_(checked_output(output, kTraceOutput)),
      beginning_(fs::canonical(create_file_beside(output_))),
      provenance_(provenance) {
  pb::Trace chunk;
  *chunk.mutable_provenance() = provenance;
  TraceWriter(beginning_).append(chunk);
}

PendingTrace::~PendingTrace() {
  std::error_code ignored;
  for (const fs::path& recording : recordings()) fs::remove(recording, ignored);
  fs::remove(beginning_, ignored);
}

std::vector<fs::path> PendingTrace::recordings() const {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const auto& file : fs::directory_iterator(beginning_.parent_path(), ignored)) {
    if (file.path().stem() == beginning_.filename()) found.push_back(file);
  }
  return found;
}

std::optional<pb::Trace> PendingTrace::choose_recording() {
  std::optional<pb::Trace> chosen;
  using Rank = std::tuple<std::int64_t, bool, std::int64_t>;
  Rank best;
  std::int64_t reserved_by_all = 0;
  const std::uintmax_t beginning_bytes = fs::file_size(beginning_);
  for (const fs::path& recording : recordings()) {
    if (fs::file_size(recording) <= beginning_bytes) continue;  // killed as it began
    const LoadedTrace trace(recording);
    // From the segments, because a process that was killed left no figures of its own.
    std::map<std::int32_t, std::int64_t> reserved;
    Rank rank;
    auto& [steps, ended_the_run, peak] = rank;
    ended_the_run = trace->outcome().ending() == pb::Outcome::STEP_LIMIT;
    for (const pb::Event& event : trace->events()) {
      steps = std::max<std::int64_t>(steps, event.step_end());
      peak = std::max(peak, reserved[event.segment().device()] += event.segment().bytes());
    }
    reserved_by_all += peak;
    if (chosen && rank <= best) continue;
    best = rank;
    *chosen.emplace().mutable_outcome() = trace->outcome();
    *chosen->mutable_provenance() = trace->provenance();
    fs::rename(recording, beginning_);
  }
  // On real GPUs, the other ranks of a job have cards of their own.
  if (chosen && (provenance_.device().is_virtual() || chosen->provenance().world() <= 1)) {
    chosen->mutable_outcome()->set_other_process_bytes(reserved_by_all - std::get<2>(best));
  }
  return chosen;
}

bool PendingTrace::repeats_existing() const {
  try {
    const LoadedTrace existing(output_);
    const pb::Provenance& earlier = existing->provenance();
    return !earlier.recipe().workload().empty() && earlier.settings().empty() &&
           recipe_line(earlier.recipe()) == recipe_line(provenance_.recipe()) &&
           earlier.recipe().steps() == provenance_.recipe().steps() &&
           earlier.batch() == provenance_.batch() &&
           earlier.device().SerializeAsString() == provenance_.device().SerializeAsString();
  } catch (const InputError&) {
    return false;
  }
}

// As a new file, since a later chunk could only hide a field of an earlier one.
void PendingTrace::rewrite_for_sharing() const {
  TraceDraft shared;
  *shared = *LoadedTrace(beginning_);
  make_shareable(*shared);
  fs::resize_file(beginning_, 0);
  write_trace(beginning_, *shared);
}

std::optional<fs::path> PendingTrace::finish(const pb::Trace& last, bool is_shareable) {
  TraceWriter writer(beginning_);
  writer.append(last);
  writer.seal();
  if (is_shareable) rewrite_for_sharing();

  std::optional<fs::path> backup;
  if (!ran_to_its_end(last.outcome()) || !repeats_existing()) backup = move_aside(output_);
  fs::rename(beginning_, output_);
  return backup;
}

}  // namespace vramcast
