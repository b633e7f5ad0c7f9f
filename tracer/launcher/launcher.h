#pragma once

#include <filesystem>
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
};

struct TraceResult {
  LoadedTrace trace;
  std::optional<std::filesystem::path> earlier_trace;  // where one that was in the way now is
  layer::HeldBack held_back;
  std::vector<std::string> skipped_commands;
  bool cache_was_damaged = false;  // that of compiled kernels, which has been rebuilt
};

// Runs the recipe. A program that fails still leaves a trace, whose outcome
// says so. Throws InputError if it could not be traced at all, and then writes nothing.
TraceResult run_traced(const TraceRequest& request);

// The card with its context, and `taken`, out of the program's reach.
Card virtual_card(const Gpu& gpu, Bytes capacity, Bytes taken, bool enforced);

}  // namespace vramcast
