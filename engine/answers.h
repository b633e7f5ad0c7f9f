#pragma once

// Answers to jobs: from the trace alone, from new runs of its program, or from both.
//
// A new run makes all of a job's changes for real. If it cannot make one of them, as the trace
// shows beforehand or the run finds out, it makes none: they are predicted from its trace, and the
// answer says that it is not verified. Where a run and a replay disagree, the run has the last
// word, and the verdict is no better than `close`.

#include "engine/engine.h"
#include "engine/runner.h"

namespace vramcast {

struct Inquiry {
  bool max_batch = false;
  std::optional<std::string> max_size;  // its name
  bool verify = false;                  // also run the program, on a card that can run out
  bool retrace = false;                 // answer from a new run
  Say say;
  std::function<void(size_t job)> on_start;  // of each job that needs no run; from any thread
};

struct Answer {
  Prediction prediction;
  std::optional<SizeLimits> limits;
  std::optional<Verified> verified;
  std::optional<SizeLimits> size_limits;
};

// Throws RerunFailed, and InputError.
std::vector<Answer> answer_jobs(Engine& engine, std::span<const Job> asked, const Inquiry& inquiry);

// One of the two is set.
struct Verification {
  std::optional<Verified> verified;
  std::string why_not;
  bool was_refused = false;  // by the run, as any other run of this job would be
};

// Runs the job on a card that can run out. Throws RerunFailed.
Verification verify_job(Engine& engine, const Job& job, const Say& say);

// A run ended the other way than the prediction says.
void contradict(Prediction& prediction);

}  // namespace vramcast
