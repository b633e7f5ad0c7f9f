#include "gate/baseline.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/file.h"
#include "base/input_error.h"
#include "base/limits.h"
#include "base/toml_file.h"

namespace vramcast::gate {
namespace {

constexpr const char* kBaselineMark = "vramcast-baseline";
constexpr std::int64_t kBaselineFormat = 1;
constexpr Bytes kLargestBaseline = mebibytes(64);

std::int64_t amount_in(const Entry& entry) { return entry.number(0, kLargestSize.count()); }

template <typename Read>
auto each_in(const Entry& table, Read read) {
  std::map<std::string, decltype(read(table))> all;
  for (const Entry& entry : table.entries()) all[entry.key()] = read(entry);
  return all;
}

Amounts amounts_in(const Entry& table) { return each_in(table, amount_in); }

Figures figures_in(const Entry& table) {
  constexpr std::array<std::string_view, 12> kKeys = {
      "batch",      "allocated-bytes", "device-bytes", "step-us",   "software", "pools",
      "categories", "module-bytes",    "line-bytes",   "module-us", "line-us",  "inputs"};
  Figures figures;
  for (const Entry& entry : table.entries()) {
    const std::string& key = entry.key();
    if (std::ranges::count(kKeys, key) == 0) entry.refuse_as_unknown(kKeys);
    Origins& origins = key.ends_with("-us") ? figures.time : figures.memory;
    if (key == "batch") figures.batch = entry.number(0, kLargestBatch);
    if (key == "allocated-bytes") figures.allocated = Bytes(amount_in(entry));
    if (key == "device-bytes") figures.device = Bytes(amount_in(entry));
    if (key == "step-us") figures.step_microseconds = amount_in(entry);
    if (key == "software") figures.software = entry.text();
    if (key == "inputs") figures.inputs = entry.words();
    if (key == "pools") figures.pools = amounts_in(entry);
    if (key == "categories") figures.categories = amounts_in(entry);
    if (key.starts_with("module-")) origins.modules = amounts_in(entry);
    if (key.starts_with("line-")) origins.lines = each_in(entry, amounts_in);
  }
  for (const std::string_view key : std::span(kKeys).first(4)) {
    if (!table.node().as_table()->contains(key)) table.refuse(fmt::format("lacks '{}'", key));
  }
  return figures;
}

JobFigures job_in(const Entry& job) {
  return each_in(job,
                 [](const Entry& configuration) { return each_in(configuration, figures_in); });
}

template <typename Value, typename Write>
toml::table table_of(const std::map<std::string, Value>& all, Write write) {
  toml::table table;
  for (const auto& [name, value] : all) table.insert(name, write(value));
  return table;
}

toml::table amounts_table(const Amounts& amounts) { return table_of(amounts, std::identity()); }

toml::table line_table(const Amounts& operators) {
  toml::table table = amounts_table(operators);
  table.is_inline(true);
  return table;
}

toml::table figures_table(const Figures& figures) {
  toml::array inputs;
  for (const std::string& call : figures.inputs) inputs.push_back(call);
  return toml::table{{"batch", figures.batch},
                     {"allocated-bytes", figures.allocated.count()},
                     {"device-bytes", figures.device.count()},
                     {"step-us", figures.step_microseconds},
                     {"software", figures.software},
                     {"inputs", inputs},
                     {"pools", amounts_table(figures.pools)},
                     {"categories", amounts_table(figures.categories)},
                     {"module-bytes", amounts_table(figures.memory.modules)},
                     {"line-bytes", table_of(figures.memory.lines, line_table)},
                     {"module-us", amounts_table(figures.time.modules)},
                     {"line-us", table_of(figures.time.lines, line_table)}};
}

toml::table job_table(const JobFigures& job) {
  return table_of(job, [](const auto& cards) { return table_of(cards, figures_table); });
}

}  // namespace

std::optional<Baseline> read_baseline(const std::filesystem::path& path) {
  if (!exists(path)) return std::nullopt;
  if (!is_regular_file(path)) throw InputError("the baseline {} is not a file", path.string());
  if (file_size(path) == 0) return Baseline();
  const toml::table file = read_toml_file(path, kLargestBaseline);
  if (!file.contains(kBaselineMark)) {
    throw InputError("{} has no '{}', so it is not a baseline, and is left alone; name another",
                     path.string(), kBaselineMark);
  }
  Entry(kBaselineMark, *file.get(kBaselineMark)).check_format(kBaselineFormat);
  constexpr std::array<std::string_view, 2> kKeys = {kBaselineMark, "job"};
  Baseline baseline;
  for (const Entry& entry : Entry("", file).entries()) {
    if (std::ranges::count(kKeys, entry.key()) == 0) entry.refuse_as_unknown(kKeys);
    if (entry.key() == "job") baseline = each_in(entry, job_in);
  }
  return baseline;
}

std::string baseline_text(const Baseline& baseline) {
  const toml::table file{{kBaselineMark, kBaselineFormat}, {"job", table_of(baseline, job_table)}};
  std::ostringstream text;
  text << "# Written by `vramcast check --update`, to be committed.\n"
       << toml::toml_formatter(file, toml::format_flags::allow_unicode_strings) << '\n';
  return text.str();
}

bool update_baseline(const std::filesystem::path& path,
                     const std::function<void(Baseline&)>& change) {
  // The file itself is replaced, so it is its folder that is locked.
  const std::filesystem::path target = weakly_canonical(absolute(path));
  const File folder(target.parent_path(), O_RDONLY | O_DIRECTORY);
  ::flock(folder.descriptor(), LOCK_EX);
  const std::optional<Baseline> earlier = read_baseline(path);
  Baseline baseline = earlier.value_or(Baseline());
  change(baseline);
  const std::string text = baseline_text(baseline);
  if (earlier && file_size(path) > 0 && baseline_text(*earlier) == text) return false;
  if (std::ssize(text) > kLargestBaseline.count()) {
    throw InputError("{} would be past a baseline's limit of {}; split the suite", path.string(),
                     to_string(kLargestBaseline));
  }
  write_atomically(target, text);
  return true;
}

}  // namespace vramcast::gate
