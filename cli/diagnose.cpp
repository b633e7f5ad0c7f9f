#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "analyzer/diagnosis/advice.h"
#include "base/input_error.h"
#include "base/json.h"
#include "base/text.h"
#include "base/typed_file.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

using diagnosis::OomError;

template <typename Value>
Json value_or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json oom_error_json(const OomError& error) {
  const diagnosis::Diagnosis ranked = rank_causes(error);
  const diagnosis::Advice advice = advice_for(error, ranked);
  Json causes = Json::array();
  for (size_t i = 0; i < ranked.causes.size(); ++i) {
    causes.push_back({{"id", id_of(ranked.causes[i])}, {"reason", advice.reasons[i]}});
  }
  const diagnosis::Figures& figures = error.figures;
  return {{"requested_bytes", or_null(figures.requested)},
          {"total_bytes", or_null(figures.total)},
          {"allocated_bytes", or_null(figures.allocated)},
          {"reserved_bytes", or_null(figures.reserved)},
          {"free_bytes", or_null(figures.free)},
          {"allowed_bytes", or_null(figures.allowed)},
          {"private_pool_bytes", or_null(figures.private_pools)},
          {"device", value_or_null(figures.device)},
          {"causes", causes},
          {"decided", ranked.decided},
          {"smaller_batch_helps", value_or_null(advice.smaller_batch.helps)},
          {"fragmentation_hint_helps", value_or_null(advice.fragmentation_hint.helps)},
          {"next", advice.next}};
}

void print_oom_figures(const diagnosis::Figures& figures) {
  std::vector<std::vector<std::string>> rows;
  const auto add = [&](const std::string& name, std::optional<Bytes> size) {
    if (size) rows.push_back({name, to_string(*size)});
  };
  add("requested", figures.requested);
  add("allocated", figures.allocated);
  add("in private pools", figures.private_pools);
  add("reserved, with allocated", figures.reserved);
  add("allowed", figures.allowed);
  add("free", figures.free);
  add(figures.device ? fmt::format("capacity of GPU {}", *figures.device) : "capacity",
      figures.total);
  if (!rows.empty()) print_line();
  print_table(rows, "lr", "  ");
}

void print_oom_error(const OomError& error, const std::string& heading) {
  const diagnosis::Diagnosis ranked = rank_causes(error);
  const diagnosis::Advice advice = advice_for(error, ranked);
  print_line(fmt::format("{}{}: {}: {}.", heading, ranked.decided ? "Cause" : "Likeliest cause",
                         id_of(ranked.causes[0]), advice.reasons[0]));
  print_line(fmt::format("A smaller batch {}.", advice.smaller_batch.text));
  print_line(fmt::format("PyTorch's fragmentation hint {}.", advice.fragmentation_hint.text));
  if (!advice.doubt.empty()) print_line(advice.doubt);
  for (size_t i = 1; i < ranked.causes.size(); ++i) {
    print_line(fmt::format("Also possible: {}: {}.", id_of(ranked.causes[i]), advice.reasons[i]));
  }
  print_oom_figures(error.figures);
  print_line();
  print_line(fmt::format("Next: {}.", advice.next));
}

void print_oom_errors(const std::vector<OomError>& errors) {
  std::vector<std::pair<const OomError*, std::int64_t>> folded;
  for (const OomError& error : errors) {
    const auto same = std::ranges::find_if(folded, [&](const auto& seen) {
      return seen.first->origin == error.origin && seen.first->figures == error.figures;
    });
    if (same == folded.end()) {
      folded.emplace_back(&error, 1);
    } else {
      ++same->second;
    }
  }
  for (size_t i = 0; i < folded.size(); ++i) {
    const auto [error, count] = folded[i];
    std::string heading =
        folded.size() > 1 ? fmt::format("Error {} of {}. ", i + 1, folded.size()) : "";
    if (count > 1) heading += fmt::format("Seen {} times. ", count);
    if (i > 0) print_line();
    print_oom_error(*error, heading);
  }
}

}  // namespace

ExitCode diagnose(const DiagnoseFlags& flags) {
  const bool named = flags.file && *flags.file != "-";
  const std::string name = named ? *flags.file : "standard input";
  if (!named && ::isatty(STDIN_FILENO) != 0) say("paste the error or the log, then press Ctrl-D");
  const std::string log = read_log(named ? File(name, O_RDONLY) : File(::dup(STDIN_FILENO), name),
                                   name, diagnosis::kLargestLog);
  if (trimmed(log).empty()) {
    throw InputError(
        "{} is empty; pass the error's text, and note that Python prints it to standard error "
        "(2>&1)",
        name);
  }
  const diagnosis::FoundErrors found = diagnosis::find_errors(log);
  if (found.errors.empty()) {
    throw InputError(
        "found no out-of-memory error in {}; pass plain text with a line such as 'CUDA out of "
        "memory. Tried to allocate ...'",
        name);
  }
  if (found.more) {
    say(fmt::format("stopped at the limit of {} errors; pass the rest of the log apart",
                    diagnosis::kMostErrors));
  }
  if (flags.json) {
    Json errors = Json::array();
    for (const OomError& error : found.errors) errors.push_back(oom_error_json(error));
    print_json({{"errors", errors}, {"more_errors", found.more}});
  } else {
    print_oom_errors(found.errors);
  }
  return kAnswered;
}

}  // namespace vramcast::cli
