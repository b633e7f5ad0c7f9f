#include "job/space.h"

#include <algorithm>
#include <charconv>
#include <regex>

#include "base/input_error.h"
#include "base/limits.h"
#include "base/text.h"
#include "job/recipe.h"
#include "job/values.h"

namespace vramcast {
namespace {

constexpr std::string_view kNone = "none";  // leaves an option out

std::optional<double> positive_number(const std::string& text) {
  double number = 0;
  const auto read = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_all = read.ec == std::errc() && read.ptr == text.data() + text.size();
  return is_all && number > 0 && number < 1e300 ? std::optional(number) : std::nullopt;
}

Axis read_axis(const std::string& use, const Recipe& recipe) {
  const size_t equals = use.find('=');
  Axis axis = {std::string(trimmed(use.substr(0, equals)))};
  if (equals != std::string::npos) axis.values = number_items({use.substr(equals + 1)}, "--over");
  const std::vector<std::string> typed =
      split(equals == std::string::npos ? "" : use.substr(equals + 1), ',');
  const auto is_blank = [](const std::string& one) { return trimmed(one).empty(); };
  const bool is_flag =
      std::ranges::any_of(axis.values, [](const auto& one) { return one.starts_with("--"); });
  if (is_flag && std::ranges::any_of(typed, is_blank)) axis.values.emplace_back();
  if (axis.name.empty() || axis.values.empty()) {
    throw InputError("--over takes a name and its values, as in seq=1024,2048, not '{}'", use);
  }
  if (std::ssize(axis.values) > kMostConfigurations) {
    throw InputError("a search is limited to {} set-ups", kMostConfigurations);
  }
  const JobOption* option = find_option(axis.name);
  axis.is_option = axis.name == kBatchName || !has_placeholder(recipe.words, axis.name);
  if (axis.is_option && (option == nullptr || !option->is_in(kInSearch) ||
                         (option->made_by == MadeBy::kWorkload && recipe.workload.empty()))) {
    if (recipe.words.empty()) throw InputError("--over {0}: a workload has no --{0}", axis.name);
    throw InputError("--over {0}: the command has no {{{0}}}; put that where it takes the value",
                     axis.name);
  }
  for (const std::string& value : std::exchange(axis.values, {})) {
    if (std::ranges::count(axis.values, value) == 0) axis.values.push_back(value);
  }
  if (!std::ranges::all_of(axis.values, [](const auto& one) { return !!positive_number(one); })) {
    return axis;
  }
  std::ranges::stable_sort(axis.values, {}, positive_number);
  for (const std::string& value : axis.values) axis.numbers.push_back(*positive_number(value));
  return axis;
}

// Those that have lists of their own become those.
std::vector<Axis> read_axes(const std::vector<std::string>& over, const Recipe& recipe,
                            TypedOptions& typed) {
  std::vector<Axis> axes;
  std::int64_t combinations = 1;
  for (const std::string& use : over) {
    Axis axis = read_axis(use, recipe);
    if (std::ranges::count(axes, axis.name, &Axis::name) > 0 ||
        (axis.is_option && typed.contains(axis.name))) {
      throw InputError("{} is given twice; list all its values in one --over", axis.name);
    }
    if (axis.is_option && axis.name == "global-batch") {
      throw InputError("a search keeps --global-batch fixed; make one search for each value");
    }
    if (axis.is_option && find_option(axis.name)->swept != nullptr) {
      typed[axis.name] = axis.values;
      continue;
    }
    combinations *= std::ssize(axis.values);
    if (combinations > kMostVariants) {
      throw InputError("--over is limited to {} combinations, since each may need a run",
                       kMostVariants);
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

// False after the last.
bool advance(std::vector<size_t>& places, const std::vector<Axis>& axes) {
  for (size_t i = places.size(); i-- > 0;) {
    if (++places[i] < axes[i].values.size()) return true;
    places[i] = 0;
  }
  return false;
}

// So that jobs which run alike are equal. Returns why its ranks cannot be laid out, if so.
std::optional<std::string> settle(Job& job, std::optional<std::int64_t> global_batch) {
  Changes& changes = job.changes;
  if (changes.tensor_parts == 1) changes.tensor_parts.reset();
  if (changes.stages == 1) changes.stages.reset();
  if (changes.accumulate == 1) changes.accumulate.reset();
  const std::int64_t each = changes.tensor_parts.value_or(1) * changes.stages.value_or(1);
  if (!changes.world) changes.world = each;
  if (changes.gpus() % each != 0) {
    return fmt::format("--world {} is no multiple of --tp times --pp, which is {}", changes.gpus(),
                       each);
  }
  const bool is_known = !job.recipe.workload.empty();  // a command's replicas, only a run shows
  if (is_known && global_batch && *global_batch % replicas_of(changes) != 0) {
    return fmt::format("--global-batch {} cannot be shared out evenly among {} replicas",
                       *global_batch, replicas_of(changes));
  }
  if (changes.world == 1 && !changes.offloads) changes.parallel.reset();
  if (changes.world == 1 && !changes.parallel) changes.world.reset();
  for (const auto& [name, size] :
       {std::pair("size", &job.sizes.image), std::pair("seq", &job.sizes.sequence)}) {
    if (is_known && *size) job.sizes.by_name[name] = std::to_string(*std::exchange(*size, {}));
  }
  return std::nullopt;
}

void check_command(const Job& job) {
  static const std::regex placeholder(R"(\{([A-Za-z_][-\w]{0,63})\})");
  for (const std::string& word : job.recipe.words) {
    std::smatch found;
    if (word.size() > 100 || !std::regex_match(word, found, placeholder)) continue;
    if (found[1] == std::string(kBatchName) || job.sizes.by_name.contains(found[1])) continue;
    throw InputError("the command's {{{0}}} has no value; add --scale {0}=N, or --over {0}=A,B",
                     found[1].str());
  }
}

}  // namespace

std::int64_t replicas_of(const Changes& changes) {
  return changes.gpus() / (changes.tensor_parts.value_or(1) * changes.stages.value_or(1));
}

std::int64_t micro_batch_of(const Job& job) {
  const std::int64_t ranks = job.sizes.global_batch ? job.changes.gpus() : 1;
  const std::int64_t parts = ranks * job.changes.parts();
  return job.changes.micro_batch.value_or((job.sizes.batch.value_or(0) + parts - 1) / parts);
}

Space read_space(TypedOptions typed, const Recipe& recipe, const std::vector<std::string>& over) {
  Space space = {read_axes(over, recipe, typed), recipe};
  space.states_world = typed.contains("world");
  std::optional<std::string> left_out;
  std::vector<size_t> places(space.axes.size());
  do {
    TypedOptions own = typed;
    Recipe filled = recipe;
    for (size_t i = 0; i < places.size(); ++i) {
      const Axis& axis = space.axes[i];
      const std::string& value = axis.values[places[i]];
      if (value.empty()) std::erase(filled.words, "{" + axis.name + "}");
      if (!axis.is_option) fill_in(filled.words, axis.name, value);
      if (axis.is_option && value != kNone) own[axis.name] = {value};
    }
    std::vector<Job> jobs = read_jobs(own, filled);
    for (size_t line = 0; line < jobs.size(); ++line) {
      Job& job = jobs[line];
      space.global_batch = std::exchange(job.sizes.global_batch, {});
      if (auto why = settle(job, space.global_batch)) {
        left_out = std::move(why);
        continue;
      }
      if (line == 0 || job.changes != jobs[line - 1].changes) {
        std::ignore = stored_recipe(job);  // which checks it
        check_command(job);
      }
      const auto is_same = [&](const SetUp& one) { return one.job == job; };
      if (space.set_ups.size() < kMostVariants && std::ranges::any_of(space.set_ups, is_same))
        continue;
      space.set_ups.push_back({job, places, line});
    }
    if (std::ssize(space.set_ups) > kMostConfigurations) {
      throw InputError("a search is limited to {} set-ups", kMostConfigurations);
    }
  } while (advance(places, space.axes));
  if (space.set_ups.empty()) throw InputError("{}", left_out.value());
  return space;
}

}  // namespace vramcast
