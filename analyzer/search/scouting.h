#pragma once

// Which run to make, for a job that no replay reaches.
//
// The job itself is seldom the best: one with no accumulation, on one GPU, is quicker, and replays
// reach more from it. So each job has a ladder of simpler ones, and the first that would tell
// something new is run.

#include "analyzer/search/ways.h"

namespace vramcast {

struct Scouting {
  std::optional<Job> job;  // to run; if neither is set, only the job's own run can tell more
  std::string error;       // runs have failed that show it will too
};

class Scout {
 public:
  explicit Scout(const Searching& searching);

  // Runs set-ups until one gets to its end, and measures what holds for them all. False if none
  // does. Throws InputError if they were all refused.
  bool open();

  [[nodiscard]] Scouting next_for(const Job& job) const;
  // As Scouting::error, without a replay.
  [[nodiscard]] std::string failure_of(const Job& job) const;

 private:
  [[nodiscard]] Job in_one_part(Job job, std::int64_t micro_batch) const;
  [[nodiscard]] Job unsplit(Job job) const;
  [[nodiscard]] const Run* failed_run(const Job& job) const;
  const Run* first_run();

  const Searching& searching_;
  Evidence& evidence_;
  std::int64_t usual_batch_ = 0, least_batch_ = 0;  // 0 if the program takes none
  bool has_several_batches_ = false;
};

}  // namespace vramcast
