#include "cli/trace_view.h"

#include "base/json.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "program/models.h"
#include "proto/shown_recipe.h"

namespace vramcast::cli {
namespace {

std::optional<Bytes> if_measured(const pb::Outcome& outcome, std::int64_t bytes) {
  return outcome.has_peak_reserved_bytes() ? std::optional(Bytes(bytes)) : std::nullopt;
}

// A snapshot has the sizes that were requested, not those that PyTorch counts as allocated.
std::optional<Bytes> allocated_peak(const pb::Trace& trace, std::int64_t bytes) {
  if (trace.provenance().source() == pb::Provenance::SNAPSHOT) return std::nullopt;
  return if_measured(trace.outcome(), bytes);
}

std::string peaks_line(std::optional<Bytes> allocated, std::int64_t reserved) {
  return (allocated ? to_string(*allocated) + " allocated, " : "") + to_string(Bytes(reserved)) +
         " reserved";
}

std::string software_line(const pb::Software& software) {
  std::vector<std::string> parts;
  if (!software.pytorch().empty()) parts.push_back("PyTorch " + software.pytorch());
  if (!software.cuda().empty()) parts.push_back("CUDA " + software.cuda());
  if (software.cudnn() != 0) parts.push_back("cuDNN " + cudnn_version_name(software.cudnn()));
  if (!software.python().empty()) parts.push_back("Python " + software.python());
  return joined(parts, ", ");
}

const char* what_it_answers(const TraceSummary& summary) {
  return summary.allocations == 0
             ? "nothing about memory, of which it has no events"
             : "other capacities, allocator settings, and who holds the peak; another batch size "
               "needs a full trace, from `trace run`";
}

}  // namespace

std::string passed_over_text(const TraceSummary& summary) {
  if (summary.steps_passed_over == 0) return {};
  return fmt::format(" run and {} passed over", summary.steps_passed_over);
}

std::string further_runs_text(const pb::FurtherRuns& runs) {
  std::vector<std::string> parts;
  for (const pb::FurtherRuns::Size& size : runs.sizes()) {
    std::vector<std::string> values;
    for (const std::int64_t value : size.others()) values.push_back(std::to_string(value));
    parts.push_back(fmt::format("at {}={}", size.name(), joined(values, ",")));
  }
  if (!runs.cards().empty())
    parts.push_back("on " + counted(runs.cards_size(), "other architecture"));
  if (!runs.guesses().empty()) parts.emplace_back("with other guesses");
  return joined(parts, "; ");
}

Json coverage_json(const TraceSummary& summary) {
  return {{"reached_end", summary.reached_end},
          {"steps_run", summary.steps},
          {"steps_passed_over", summary.steps_passed_over},
          {"validation", summary.has_validation},
          {"unseen", summary.unseen}};
}

std::string what_was_seen(const pb::Provenance& provenance, const TraceSummary& summary) {
  if (provenance.source() == pb::Provenance::SNAPSHOT) {
    return fmt::format("{}, and {} alive at the start",
                       counted(summary.allocations - summary.starting_allocations, "allocation"),
                       summary.starting_allocations);
  }
  return fmt::format("{}{}, {} validation", counted(summary.steps, "optimizer step"),
                     passed_over_text(summary), summary.has_validation ? "with" : "no");
}

void print_trace_text(const std::filesystem::path& path, const pb::Trace& trace) {
  const TraceSummary summary = summarize(trace);
  const bool is_imported = trace.provenance().source() != pb::Provenance::TRACED;
  const pb::Outcome& outcome = trace.outcome();
  std::vector<std::vector<std::string>> rows = {
      {"trace", path},
      {"of", what_was_traced(trace.provenance())},
      {"saw", what_was_seen(trace.provenance(), summary)},
      {"ended",
       is_imported && ran_to_its_end(outcome)
           ? ""
           : ending_name(outcome) + (outcome.error().empty() ? "" : ": " + outcome.error())},
      {"model", is_imported ? "" : counted(Program(trace).models().parameter_count(), "parameter")},
      {"events",
       fmt::format("{}, {}, {}, {}", counted(summary.allocations, "allocation"),
                   counted(summary.operators, "operator"), counted(summary.kernels, "kernel"),
                   counted(summary.saved_tensors, "saved tensor"))}};
  for (const std::string& what : summary.unseen) rows.push_back({"not reached", what});
  rows.push_back({"ran again", further_runs_text(trace.further_runs())});
  rows.push_back({"software", software_line(trace.provenance().software())});
  if (outcome.has_peak_reserved_bytes()) {
    rows.push_back({"peaks", peaks_line(allocated_peak(trace, outcome.peak_allocated_bytes()),
                                        outcome.peak_reserved_bytes()) +
                                 ", by PyTorch's own count"});
  }
  for (const pb::Outcome::Peaks& peaks : outcome.devices()) {
    if (outcome.devices_size() == 1) break;
    rows.push_back(
        {fmt::format("cuda:{}", peaks.device()),
         peaks_line(allocated_peak(trace, peaks.allocated_bytes()), peaks.reserved_bytes())});
  }
  if (summary.step_kernel_ms) {
    rows.push_back(
        {"kernels", fmt::format("{:.{}f} ms in a step, as measured", *summary.step_kernel_ms,
                                *summary.step_kernel_ms < 1 ? 3 : 2)});
  }
  if (summary.repeated_passes > 0) {
    rows.push_back({"left out", fmt::format("{} of the passes, which repeated earlier ones",
                                            summary.repeated_passes)});
  }
  for (const auto& [name, value] : settings_of(trace.provenance())) {
    rows.push_back({"setting", fmt::format("{}={}", name, value)});
  }
  for (const GuessSite& guess : summary.guesses) rows.push_back({"guessed", describe_guess(guess)});
  for (const std::string& name : summary.unmodelled) rows.push_back({"not modelled", name});
  for (const std::string& name : summary.approximated) rows.push_back({"approximated", name});
  for (const std::string& what : summary.stand_ins) rows.push_back({"stood in", what});
  for (const std::string& flaw : summary.import_flaws) rows.push_back({"mended", flaw});
  if (is_imported) rows.push_back({"answers", what_it_answers(summary)});
  std::erase_if(rows, [](const auto& row) { return row[1].empty(); });
  print_table(rows, "ll");
}

void print_trace_json(const std::filesystem::path& path, const pb::Trace& trace) {
  const TraceSummary summary = summarize(trace);
  const pb::Provenance& provenance = trace.provenance();
  const pb::Outcome& outcome = trace.outcome();
  Json guesses = Json::array();
  for (const GuessSite& guess : summary.guesses) {
    guesses.push_back({{"source", or_null(guess.source)},
                       {"within", or_null(guess.within)},
                       {"operator", guess.op},
                       {"count", guess.count},
                       {"decides_shape", guess.decides_shape}});
  }
  Json laws = Json::array();
  for (const pb::FurtherRuns::Size& size : trace.further_runs().sizes())
    laws.push_back(size.name());
  Json devices = Json::array();
  for (const pb::Outcome::Peaks& peaks : outcome.devices()) {
    devices.push_back(
        {{"device", peaks.device()},
         {"peak_allocated_bytes", or_null(allocated_peak(trace, peaks.allocated_bytes()))},
         {"peak_reserved_bytes", peaks.reserved_bytes()}});
  }
  print_json(
      {{"trace", path.string()},
       {"source", source_name(provenance)},
       {"recipe", or_null(recipe_line(provenance.recipe()))},
       {"gpu", or_null(gpu_label(provenance.device()))},
       {"virtual", provenance.device().is_virtual()},
       {"batch", or_null(provenance.batch())},
       {"pytorch", or_null(provenance.software().pytorch())},
       {"cuda", or_null(provenance.software().cuda())},
       {"cudnn", or_null(provenance.software().cudnn())},
       {"settings", settings_of(provenance)},
       {"steps", summary.steps},
       {"validation", summary.has_validation},
       {"coverage", coverage_json(summary)},
       {"laws", laws},
       {"ending", ending_name(outcome)},
       {"error", or_null(outcome.error())},
       {"parameters", Program(trace).models().parameter_count()},
       {"allocations", summary.allocations},
       {"starting_allocations", summary.starting_allocations},
       {"operators", summary.operators},
       {"kernels", summary.kernels},
       {"step_kernel_ms", summary.step_kernel_ms ? Json(*summary.step_kernel_ms) : Json()},
       {"repeated_passes", summary.repeated_passes},
       {"world", or_null(provenance.world())},
       {"devices", devices},
       {"saved_tensors", summary.saved_tensors},
       {"peak_allocated_bytes", or_null(allocated_peak(trace, outcome.peak_allocated_bytes()))},
       {"peak_reserved_bytes", or_null(if_measured(outcome, outcome.peak_reserved_bytes()))},
       {"guesses", guesses},
       {"unmodelled", summary.unmodelled},
       {"approximated", summary.approximated},
       {"stand_ins", summary.stand_ins},
       {"import_flaws", summary.import_flaws}});
}

}  // namespace vramcast::cli
