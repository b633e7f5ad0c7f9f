#include "engine/shared_runs.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "engine/ranks/rank_runs.h"
#include "job/recipe.h"
#include "proto/shown_recipe.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

// Few programs need more on the virtual device. It is also the gate's usual limit.
constexpr Bytes kLeastShare = mebibytes(4096);

void show(const TraceRequest& request, const Say& say) {
  const pb::Recipe& recipe = request.recipe;
  std::vector<std::string> settings;
  for (const auto& [name, value] : request.settings)
    settings.push_back(fmt::format("{}={}", name, value));
  const std::string command =
      recipe.workload().empty()
          ? fmt::format("{} (in {})", command_line_for(recipe, request.batch), recipe.folder())
          : fmt::format("{} --bs {}", recipe_line(recipe), request.batch);
  std::string with;
  for (const auto& [name, value] : options_for_tracer(recipe)) {
    if (!recipe.workload().empty()) continue;
    with += with.empty() ? ", with" : "";
    with += name == "plan" ? " a plan"
                           : fmt::format(" --{}{}", name, value == "true" ? "" : " " + value);
  }
  if (recipe.workload().empty() && recipe.world() > 1) {
    with += fmt::format("{} --world {}", with.empty() ? ", with" : "", recipe.world());
  }
  say(fmt::format("running on a virtual {}{}: {}{}{}", request.gpu_id, with, shell_line(settings),
                  settings.empty() ? "" : " ", command));
}

// Equal for equal recipes, whatever the order of their maps.
std::string bytes_of(const pb::Recipe& recipe) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream text(&bytes);
    google::protobuf::io::CodedOutputStream coded(&text);
    coded.SetSerializationDeterministic(true);
    recipe.SerializeToCodedStream(&coded);
  }
  return bytes;
}

bool is_same_run(const TraceRequest& one, const TraceRequest& other) {
  return bytes_of(one.recipe) == bytes_of(other.recipe) && one.batch == other.batch &&
         one.gpu_id == other.gpu_id && encode_card(one.card) == encode_card(other.card) &&
         one.settings == other.settings && one.is_further == other.is_further &&
         one.is_brief == other.is_brief && one.leaning == other.leaning && one.ranks == other.ranks;
}

}  // namespace

bool is_conclusive(const TraceRequest& request, const pb::Outcome& outcome) {
  return ran_to_its_end(outcome) ||
         (request.card.enforced != 0 && outcome.ending() == pb::Outcome::OUT_OF_MEMORY);
}

SharedRuns::SharedRuns(Say say, bool are_several) : say_(std::move(say)) {
  if (are_several) servers_folder_ = servers_.emplace().folder();
}

size_t SharedRuns::number_of(const TraceRequest& request) {
  if (const std::optional<size_t> known = known_number_of(request)) return *known;
  show(request, say_);
  requests_.push_back(request);
  return requests_.size() - 1;
}

std::filesystem::path SharedRuns::file_of(size_t number, std::string_view kind) const {
  return folder_.path() / fmt::format("{}.{}", number, kind);
}

// Only a run that need not be made again leaves its trace, and that is whole once it has the name.
SharedRuns::Run SharedRuns::start(size_t number, std::optional<Bytes> host_memory) const {
  const File log(file_of(number, "log"), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);
  TraceRequest request = requests_[number];
  request.output = file_of(number, "new.vtrace");
  request.program_output = log.descriptor();
  request.has_own_log = true;
  request.host_memory = host_memory;
  request.servers = servers_folder_;
  request.rank.is_overdue = [this] { return is_past(deadline_); };
  TraceResult result = run_ranks(request);
  LoadedTrace trace = std::move(result.trace);
  if (result.was_interrupted) throw RerunInterrupted();
  if (is_conclusive(request, trace->outcome()) ||
      (expects_failures_ && trace->outcome().ending() == pb::Outcome::FAILED)) {
    rename(request.output, file_of(number, "vtrace"));
  } else {
    remove(request.output);
  }
  return {std::move(trace), file_of(number, "log")};
}

std::optional<size_t> SharedRuns::known_number_of(const TraceRequest& request) const {
  const auto known = std::ranges::find_if(
      requests_, [&](const TraceRequest& one) { return is_same_run(one, request); });
  if (known == requests_.end()) return std::nullopt;
  return known - requests_.begin();
}

bool SharedRuns::has_ended(const TraceRequest& request) const {
  const std::optional<size_t> number = known_number_of(request);
  return number && exists(file_of(*number, "vtrace"));
}

bool SharedRuns::has_failed(const TraceRequest& request) const {
  return known_number_of(request) && !has_ended(request);
}

SharedRuns::Run SharedRuns::run(const TraceRequest& request) {
  const size_t number = number_of(request);
  if (!exists(file_of(number, "vtrace")))
    return start(number, budget_ ? std::optional(budget_->host_memory) : std::nullopt);
  return {LoadedTrace(file_of(number, "vtrace")), file_of(number, "log")};
}

bool SharedRuns::run_ahead(std::span<const TraceRequest> requests) {
  const WorkerBudget budget = budget_.value_or(usual_budget());
  std::set<size_t> missing;
  for (const TraceRequest& request : requests) missing.insert(number_of(request));
  std::erase_if(missing, [&](size_t number) { return exists(file_of(number, "vtrace")); });
  const std::vector<size_t> numbers(missing.begin(), missing.end());
  const auto shares = static_cast<size_t>(budget.host_memory.count() / kLeastShare.count());
  const size_t at_once = std::min({budget.processes, numbers.size(), shares});
  // A pipeline's stages are a process each already.
  const auto is_pipeline = [](const TraceRequest& one) { return one.ranks.are_stages; };
  if (at_once < 2 || std::ranges::any_of(requests, is_pipeline)) return true;

  const Bytes share(budget.host_memory.count() / static_cast<std::int64_t>(at_once));
  bool is_failing = false;  // as a worker finds it when it is forked; the rest would fail too
  const auto work = [&](size_t i, const std::filesystem::path&) {
    try {
      if (!is_failing) std::ignore = start(numbers[i], share);
    } catch (const std::exception&) {
      // It is thrown again when the run is asked for.
    }
  };
  const auto finish = [&](size_t i, const std::filesystem::path&, const WorkerEnd&) {
    is_failing |= !exists(file_of(numbers[i], "vtrace"));
  };
  const std::vector<Bytes> reservations(numbers.size(), share);
  return run_workers({reservations, work, finish}, budget) == 0;
}

}  // namespace vramcast
