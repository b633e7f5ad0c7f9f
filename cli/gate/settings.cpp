#include "cli/gate/settings.h"

#include <algorithm>
#include <charconv>

#include "base/limits.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/question.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::cli::gate {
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

  [[nodiscard]] TraceRunFlags& run() const { return settings.program.run; }
  [[nodiscard]] QuestionFlags& question() const { return settings.question; }
  [[nodiscard]] Limits& limits() const { return settings.limits; }
  [[nodiscard]] WhatIfFlags& changes() const {
    return is_predicted ? question().what_ifs : run().changes;
  }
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
  to.run().workload = name;
  if (!name.starts_with(kHub)) return;
  const std::filesystem::path local = to.path(name.substr(kHub.size()));
  std::error_code unreadable;
  if (is_regular_file(local, unreadable) || exists(local / "config.json", unreadable)) {
    to.run().workload = "hf:" + local.string();
  }
}

void set_command(const Target& to) {
  std::vector<std::string> words = to.entry.words();
  if (words.empty() || trimmed(words.front()).empty()) to.entry.refuse("is empty");
  if (!to.entry.node().is_array()) words.insert(words.begin(), {"sh", "-c"});
  to.run().command = words;
}

void add_variables(const Target& to) {
  for (const Entry& one : to.entry.entries()) {
    if (one.key().empty() || one.key().find('=') != std::string::npos) {
      one.refuse("is not the name of a variable");
    }
    to.settings.program.environment[one.key()] = one.word();
  }
}

void set_gpus(const Target& to) {
  std::vector<std::string> ids;
  const auto add = [&](const Gpu& gpu) {
    if (std::ranges::count(ids, gpu.id) == 0) ids.push_back(gpu.id);
  };
  for (const std::string& name : list_items(to.entry.words())) {
    if (lower_case(name) == "all") {
      std::ranges::for_each(gpu_catalogue(), add);
    } else {
      add(*parsed(to.entry, [&] { return &find_gpu(name); }));
    }
  }
  if (ids.empty()) to.entry.refuse("names no card");
  to.question().gpus = ids;
}

void set_batch(const Target& to) {
  const std::string batch = std::to_string(to.entry.number(1, kLargestBatch));
  if (to.is_predicted) {
    to.question().batches = {batch};
  } else {
    to.run().batch = batch;
  }
}

void set_steps(const Target& to) {
  to.run().steps = to.entry.word();
  if (to.run().steps != "all") std::ignore = to.entry.number(1, kMostSteps);
}

void set_seed(const Target& to) {
  const bool is_unseeded = to.entry.node().is_boolean() ? !to.entry.is_true() : is_off(to.entry);
  to.run().seed = is_unseeded ? Flag() : to.entry.word();
  if (!is_unseeded) parsed(to.entry, [&] { return parse_seed(to.entry.word()); });
}

void set_graphs(const Target& to) {
  const bool is_switch = to.entry.node().is_boolean();
  to.changes().graphs = !is_switch ? to.entry.word() : to.entry.is_true() ? "whole" : "off";
}

void set_checkpoint(const Target& to) {
  to.changes().checkpoint = to.entry.words();
  for (std::string& one : to.changes().checkpoint) {
    if (lower_case(one).ends_with(".json")) one = to.path(one);
  }
}

void set_memory(const Target& to) {
  size_in(to.entry);
  to.question().memories = {to.entry.word()};
}

void set_timeout(const Target& to) {
  constexpr std::int64_t kDay = 86'400;
  to.settings.program.timeout = to.entry.number(1, kDay);
}

const std::vector<Key>& keys() {
  using T = const Target&;
  using enum Scope;
  static const std::vector<Key> all = {
      {"name", kName, set_name},
      {"workload", kSource, set_workload},
      {"command", kSource, set_command},
      {"trace", kSource, [](T to) { to.settings.program.trace = to.path(to.entry.text()); }},
      {"config", kJob, [](T to) { to.settings.configurations = to.entry.tables(); }},
      {"host-memory", kJob, [](T to) { to.settings.program.host_memory = size_in(to.entry); }},
      {"folder", kRun, [](T to) { to.settings.program.folder = to.path(to.entry.text()); }},
      {"env", kRun, add_variables},
      {"timeout", kRun, set_timeout},
      {"steps", kRun, set_steps},
      {"seed", kRun, set_seed},
      {"size", kRun, [](T to) { to.run().size = to.entry.word(); }},
      {"seq", kRun, [](T to) { to.run().sequence = to.entry.word(); }},
      {"devices", kRun, [](T to) { to.run().devices = to.entry.word(); }},
      {"compute", kRun, [](T to) { to.run().compute = to.entry.is_true(); }},
      {"bs", kChange, set_batch},
      {"amp", kChange, [](T to) { to.changes().amp = to.entry.text(); }},
      {"optimizer", kChange, [](T to) { to.changes().optimizer = to.entry.text(); }},
      {"checkpoint", kChange, set_checkpoint},
      {"plan", kChange, [](T to) { to.changes().plan = to.path(to.entry.text()); }},
      {"freeze", kChange, [](T to) { to.changes().freeze = to.entry.words(); }},
      {"accumulate", kChange, [](T to) { to.changes().accumulate = to.entry.word(); }},
      {"cuda-graphs", kChange, set_graphs},
      {"parallel", kChange, [](T to) { to.changes().parallel = to.entry.text(); }},
      {"world", kChange, [](T to) { to.changes().world = to.entry.word(); }},
      {"gpu", kAnywhere, set_gpus},
      {"memory", kMachine, set_memory},
      {"taken", kMachine, [](T to) { to.question().taken = to.entry.word(); }},
      {"alloc-conf", kMachine, [](T to) { to.question().allocator_settings = to.entry.text(); }},
      {"cuda", kMachine, [](T to) { to.question().cuda = to.entry.word(); }},
      {"module-loading", kMachine, [](T to) { to.question().module_loading = to.entry.text(); }},
      {"display", kMachine, [](T to) { to.question().display = to.entry.is_true(); }},
      {"spill", kMachine, [](T to) { to.question().spill = to.entry.word(); }},
      {"link", kMachine, [](T to) { to.question().link = to.entry.text(); }},
      {"margin", kAnywhere, [](T to) { to.limits().margin = leeway_in(to.entry); }},
      {"memory-growth", kAnywhere, set_memory_growth},
      {"time-growth", kAnywhere, set_time_growth},
      {"strict", kAnywhere, [](T to) { to.limits().strict = to.entry.is_true(); }},
      {"allow-guesses", kAnywhere, [](T to) { to.limits().allowed_guesses = to.entry.words(); }}};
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

// Alone, so that a fault is this key's.
void check_as_flag(const Key& key, const Entry& entry, const std::filesystem::path& folder) {
  Settings alone = {.suite_folder = folder};
  if (key.name == "parallel") alone.question.what_ifs.world = "2";
  key.apply({entry, alone, true});
  parsed(entry, [&] { check_flags(alone.question); });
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
    if (key.scope != Scope::kChange && key.scope != Scope::kMachine) continue;
    check_as_flag(key, entry, settings.suite_folder);
    settings.of_question.push_back(entry);
  }
  return settings;
}

}  // namespace vramcast::cli::gate
