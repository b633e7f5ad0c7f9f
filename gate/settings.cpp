#include "gate/settings.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "job/values.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::gate {
namespace {

// Where a key may stand, and what it is about.
enum class Scope {
  kName,      // a job or a configuration
  kSource,    // a job
  kJob,       // a job or the defaults
  kRun,       // the same, if a program is run
  kChange,    // anywhere: made for real in a job, and predicted in a configuration
  kMachine,   // anywhere
  kAnywhere,  // anywhere, and no part of a configuration's name
};

// What one key is applied to.
struct Target {
  const Entry& entry;
  Settings& settings;
  bool is_predicted;

  [[nodiscard]] Recipe& recipe() const { return settings.source.run.recipe; }
  [[nodiscard]] Limits& limits() const { return settings.limits; }
  [[nodiscard]] std::filesystem::path path(const std::string& text) const {
    return resolved(settings.suite_folder, text);
  }
};

struct Key {
  std::string_view name;
  Scope scope;
  void (*apply)(const Target& to);
};

Bytes size_in(const Entry& entry) {
  const std::string text = entry.word();
  return parsed(entry, [&] { return parse_capacity(text, "it"); });
}

// Nothing if it is not written as a percentage.
std::optional<double> share_in(const Entry& entry) {
  constexpr double kMostPercent = 10'000;
  const std::string whole(trimmed(entry.word()));
  if (!whole.ends_with('%')) return std::nullopt;
  const std::string_view text = trimmed(std::string_view(whole).substr(0, whole.size() - 1));
  double percent = -1;
  const auto read = std::from_chars(text.begin(), text.end(), percent);
  if (read.ptr != text.end() || !(percent >= 0 && percent <= kMostPercent)) {
    entry.refuse(fmt::format("must be from 0% to {}%, as in \"2.5%\"", kMostPercent));
  }
  return percent / 100;
}

Leeway leeway_in(const Entry& entry) {
  if (const std::optional<double> share = share_in(entry)) return {.share = *share};
  const std::string text = entry.word();
  return {parsed(entry, [&] { return parse_bytes(text, "unless a percentage, it"); })};
}

bool is_off(const Entry& entry) { return lower_case(trimmed(entry.word())) == "off"; }

void set_memory_growth(const Target& to) {
  to.limits().memory_growth = is_off(to.entry) ? std::nullopt : std::optional(leeway_in(to.entry));
  to.settings.names_growth |= !is_off(to.entry);
}

void set_time_growth(const Target& to) {
  to.limits().time_growth = share_in(to.entry);
  if (is_off(to.entry)) return;
  if (!to.limits().time_growth) to.entry.refuse(R"(must be a percentage, as in "5%", or "off")");
  to.settings.names_growth = true;
}

void set_name(const Target& to) {
  constexpr size_t kLongestName = 100;
  const std::string name(trimmed(to.entry.word()));
  if (name.empty() || name.size() > kLongestName || printable(name) != name) {
    to.entry.refuse(fmt::format("must have 1 to {} bytes, and no control character", kLongestName));
  }
  to.settings.name = name;
}

void set_workload(const Target& to) {
  constexpr std::string_view kHub = "hf:";
  const std::string name(trimmed(to.entry.text()));
  to.recipe().workload = name;
  if (!name.starts_with(kHub)) return;
  const std::filesystem::path local = to.path(name.substr(kHub.size()));
  std::error_code unreadable;
  if (is_regular_file(local, unreadable) || exists(local / "config.json", unreadable)) {
    to.recipe().workload = "hf:" + local.string();
  }
}

void set_command(const Target& to) {
  std::vector<std::string> words = to.entry.words();
  if (words.empty() || trimmed(words.front()).empty()) to.entry.refuse("is empty");
  if (!to.entry.node().is_array()) words.insert(words.begin(), {"sh", "-c"});
  to.recipe().words = words;
}

void add_variables(const Target& to) {
  for (const Entry& one : to.entry.entries()) {
    if (one.key().empty() || one.key().find('=') != std::string::npos) {
      one.refuse("is not the name of a variable");
    }
    to.settings.source.environment[one.key()] = one.word();
  }
}

void set_gpus(const Target& to) {
  const std::vector<std::string> names = to.entry.words();
  if (names.empty()) to.entry.refuse("names no card");
  std::vector<const Gpu*>& gpus = to.settings.gpus = {};
  for (const Job& job : parsed(to.entry, [&] { return read_jobs({{"gpu", names}}); })) {
    if (std::ranges::count(gpus, job.machine.gpu) == 0) gpus.push_back(job.machine.gpu);
  }
}

Scope scope_of(const JobOption& option) {
  if (option.field.part == JobPart::kMachine) return Scope::kMachine;
  return can_be_predicted(option) ? Scope::kChange : Scope::kRun;
}

// As it would be typed after its flag.
std::vector<std::string> uses_of(const JobOption& option, const Target& to) {
  if (option.field.form == JobField::Form::kSwitch) return {to.entry.is_true() ? "true" : "false"};
  if (!option.when_alone.empty() && to.entry.node().is_boolean()) {
    return {std::string(to.entry.is_true() ? option.when_alone : "off")};
  }
  std::vector<std::string> uses =
      option.field.form == JobField::Form::kList ? to.entry.words() : std::vector{to.entry.word()};
  for (std::string& use : uses) {
    if (option.names_plan != nullptr && option.names_plan(use)) use = to.path(use);
  }
  return uses;
}

void set_option(const Target& to) {
  const JobOption& option = *find_option(to.entry.key());
  const std::vector<std::string> uses = uses_of(option, to);
  Job alone;  // so that a fault is this key's
  parsed(to.entry, [&] { read_option(option, uses, alone); });
  const bool is_asked = to.is_predicted || scope_of(option) == Scope::kMachine;
  (is_asked ? to.settings.question : to.settings.run)[to.entry.key()] = uses;
}

void set_seed(const Target& to) {
  const bool is_unseeded = to.entry.node().is_boolean() ? !to.entry.is_true() : is_off(to.entry);
  if (!is_unseeded) return set_option(to);
  to.settings.run.erase("seed");
}

void set_timeout(const Target& to) {
  constexpr std::int64_t kDay = 86'400;
  to.settings.source.timeout = to.entry.number(1, kDay);
}

std::vector<Key> all_keys() {
  using T = const Target&;
  using enum Scope;
  std::vector<Key> all = {
      {"name", kName, set_name},
      {"workload", kSource, set_workload},
      {"command", kSource, set_command},
      {"trace", kSource, [](T to) { to.settings.source.trace = to.path(to.entry.text()); }},
      {"config", kJob, [](T to) { to.settings.configurations = to.entry.tables(); }},
      {"host-memory", kJob, [](T to) { to.settings.source.host_memory = size_in(to.entry); }},
      {"folder", kRun, [](T to) { to.recipe().folder = to.path(to.entry.text()); }},
      {"env", kRun, add_variables},
      {"timeout", kRun, set_timeout},
      {"seed", kRun, set_seed},
      {"gpu", kAnywhere, set_gpus},
      {"margin", kAnywhere, [](T to) { to.limits().margin = leeway_in(to.entry); }},
      {"memory-growth", kAnywhere, set_memory_growth},
      {"time-growth", kAnywhere, set_time_growth},
      {"strict", kAnywhere, [](T to) { to.limits().strict = to.entry.is_true(); }},
      {"allow-guesses", kAnywhere, [](T to) { to.limits().allowed_guesses = to.entry.words(); }}};
  for (const JobOption& option : job_options()) {
    if (!option.is_in(kInSuite) || std::ranges::count(all, option.name, &Key::name) > 0) continue;
    all.push_back({option.name, scope_of(option), set_option});
  }
  return all;
}

const std::vector<Key>& keys() {
  static const std::vector<Key> all = all_keys();
  return all;
}

const Key& key_for(const Entry& entry, Level level) {
  const auto key = std::ranges::find(keys(), entry.key(), &Key::name);
  if (key == keys().end()) {
    std::vector<std::string_view> names;
    std::ranges::transform(keys(), std::back_inserter(names), &Key::name);
    if (entry.key().starts_with("batch")) names = {"bs"};
    entry.refuse_as_unknown(names);
  }
  const bool is_of_one_job = key->scope == Scope::kName || key->scope == Scope::kSource;
  const bool is_of_job =
      key->scope == Scope::kSource || key->scope == Scope::kJob || key->scope == Scope::kRun;
  if (level == Level::kDefaults && is_of_one_job) entry.refuse("belongs in a [[job]]");
  if (level == Level::kConfiguration && is_of_job) {
    entry.refuse("belongs to the job, above its first [[job.config]]");
  }
  return *key;
}

}  // namespace

bool is_setting(std::string_view key) { return std::ranges::count(keys(), key, &Key::name) > 0; }

std::filesystem::path resolved(const std::filesystem::path& folder, std::string typed) {
  std::error_code unreadable;
  if (!exists(folder / typed, unreadable)) std::ranges::replace(typed, '\\', '/');
  return folder / typed;
}

Settings with_keys_of(const Entry& table, Level level, Settings outer) {
  Settings settings = std::move(outer);
  settings.name.reset();
  settings.of_run.clear();
  settings.of_question.clear();
  for (const Entry& entry : table.entries()) {
    const Key& key = key_for(entry, level);
    key.apply({entry, settings, level == Level::kConfiguration});
    if (key.scope == Scope::kRun) settings.of_run.push_back(entry);
    if (key.scope == Scope::kChange || key.scope == Scope::kMachine) {
      settings.of_question.push_back(entry);
    }
  }
  return settings;
}

}  // namespace vramcast::gate
