#pragma once

// Each command's flags as they were typed, and its entry point. Only parser/ knows CLI11.

#include <optional>
#include <string>
#include <vector>

#include "job/typed_job.h"

namespace vramcast::cli {

enum ExitCode { kAnswered = 0, kDoesNotFit = 1, kBadInput = 2, kProgramFailed = 3 };

using Flag = std::optional<std::string>;

struct TraceRunFlags {
  Flag workload;
  std::vector<std::string> command;
  TypedOptions options;
  Flag output, host_memory;
  std::vector<std::string> keep;
  bool allow_uploads = false;
  bool allow_commands = false;
  bool once = false;
  bool enforce = false;
  bool shareable = false;
  bool json = false;
};
ExitCode trace_run(const TraceRunFlags& flags);

struct TraceInfoFlags {
  Flag trace;
  bool json = false;
};
ExitCode trace_info(const TraceInfoFlags& flags);

struct TraceEventsFlags {
  Flag trace;
  TypedOptions options;
};
ExitCode trace_events(const TraceEventsFlags& flags);

struct TraceImportFlags {
  std::string file;
  Flag output;
  bool json = false;
};
ExitCode trace_import(const TraceImportFlags& flags);

struct TraceExportFlags {
  Flag trace, output;
  std::string format;
  bool json = false;
};
ExitCode trace_export(const TraceExportFlags& flags);

// What to ask of a trace.
struct QuestionFlags {
  Flag trace;
  TypedOptions options;
  bool json = false;
};

struct SimulateFlags : QuestionFlags {
  bool max_batch = false;
  Flag max;
  bool verify = false;
  bool retrace = false;
};
ExitCode simulate(const SimulateFlags& flags);

ExitCode explain(const QuestionFlags& flags);

struct DiffFlags : QuestionFlags {
  std::string other;
};
ExitCode diff(const DiffFlags& flags);

struct AdviseFlags : QuestionFlags {
  Flag plan;  // to write
  Flag time_limit;
  bool whole_modules = false;
  bool no_offload = false;
  bool only_plan = false;
  bool verify = false;
  bool retrace = false;
};
ExitCode advise(const AdviseFlags& flags);

struct ReportFlags : QuestionFlags {
  Flag output, time_limit;
  std::vector<std::string> grid_gpus, grid_batches;  // each may be a list
};
ExitCode report(const ReportFlags& flags);

struct SearchFlags {
  Flag workload;
  std::vector<std::string> command;
  TypedOptions options;
  Flag max, best, samples, tokens;
  std::vector<std::string> over, prices;
  Flag time_limit, processes, host_memory;
  Flag plan, output;
  bool same_results = false;
  bool no_remedies = false;
  bool json = false;
};
ExitCode search(const SearchFlags& flags);

struct CheckFlags {
  std::string file = "vramcast.toml";
  std::vector<std::string> jobs, merge;
  Flag shard, baseline, processes, host_memory;
  Flag junit, markdown, keep;
  bool update = false;
  bool strict = false;
  bool json = false;
};
ExitCode check(const CheckFlags& flags);

struct DiagnoseFlags {
  Flag file;
  bool json = false;
};
ExitCode diagnose(const DiagnoseFlags& flags);

ExitCode gpus(bool json);

struct DoctorFlags {
  Flag python;
  bool json = false;
};
ExitCode doctor(const DoctorFlags& flags);

}  // namespace vramcast::cli
