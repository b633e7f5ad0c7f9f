#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "base/input_error.h"
#include "proto/trace_reader.h"
#include "simulator/catalogue/gpu_catalogue.h"
#include "tracer/layer/held_back.h"

namespace vramcast {

// The traced program would not do what the recipe asks.
class ProgramRefusal : public InputError {
 public:
  using InputError::InputError;
};

// The traced rank is a stage of a pipeline, and cannot go on without these.
struct StagesWanted : std::exception {
  explicit StagesWanted(std::vector<std::int32_t> all) : ranks(std::move(all)) {}
  std::vector<std::int32_t> ranks;
};

// Which rank of a distributed job one run is, and in what company.
struct RankRequest {
  std::int32_t own = 0;
  bool may_want_stages = false;
  // The ranks that are running at the same time, and the folder of all ranks' messages.
  std::vector<std::int32_t> live;
  std::filesystem::path mail;
  // Where the lead leaves the files that it made, and whether this rank is shown them.
  std::filesystem::path lead_files;
  bool is_lead = false, sees_lead_files = false;
  std::function<bool()> is_overdue;  // asked now and then; it is stopped if so
};

// Which ranks engine/ranks/rank_runs.h is to run.
struct RanksWanted {
  std::vector<std::int32_t> known;  // from an earlier run; none: they are to be found
  bool are_stages = false;          // those
  bool seeks_kinds = true;          // also where rank 0 could do without the others
  bool each_sees_one_gpu = false;   // as some launchers have it, so that each is on cuda:0
  Bytes strays;                     // what the others take of rank 0's card

  bool operator==(const RanksWanted&) const = default;
};

struct TraceRequest {
  pb::Recipe recipe;
  std::int64_t batch = 0;  // 0: not stated
  bool is_virtual = true;
  std::string gpu_id;
  Card card;
  std::vector<Card> real_cards;      // those that the program may choose from, when not virtual
  std::optional<Bytes> host_memory;  // the most that the command may take
  std::map<std::string, std::string> settings;  // variables, on top of our own environment
  std::filesystem::path output;
  bool is_shareable = false;
  // For a further run, whose failure is never tried again. If it is brief, under --steps auto it
  // only has to meet what the first one met. It may guess values high (1) or low (-1).
  bool is_further = false, is_brief = false;
  int leaning = 0;
  // These three are not in the recipe, since a trace from elsewhere must not lift a protection.
  bool allows_commands = false;
  std::vector<std::filesystem::path> kept;
  bool allows_uploads = false;
  std::optional<int> program_output;  // a descriptor for what it prints; unset: passes through
  bool has_own_log = false;  // that is a file, open for appending, which a new attempt empties
  // The folder of a ForkServers, for one of several runs. Whether it is used changes only the time.
  std::optional<std::filesystem::path> servers;
  bool takes_every_turn = false;  // under --steps auto
  // Told now and then, in words, how far a first run has come. A forked process may call it.
  std::function<void(const std::string&)> on_progress;
  RanksWanted ranks;
  RankRequest rank;
};

struct TraceResult {
  LoadedTrace trace;
  std::optional<std::filesystem::path> earlier_trace;  // where one that was in the way now is
  layer::HeldBack held_back;
  std::vector<std::string> skipped_commands;
  bool cache_was_damaged = false;  // that of compiled kernels, which has been rebuilt
  bool was_interrupted = false;    // though the trace's own rank had ended
};

// Runs the recipe. A program that fails still leaves a trace, whose outcome
// says so. Throws InputError if it could not be traced at all, or StagesWanted, and then
// writes nothing.
TraceResult run_traced(const TraceRequest& request);

// The card with its context, and `taken`, out of the program's reach.
Card virtual_card(const Gpu& gpu, Bytes capacity, Bytes taken, bool enforced);

}  // namespace vramcast
