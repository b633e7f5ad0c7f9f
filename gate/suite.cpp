#include "gate/suite.h"

#include <algorithm>
#include <array>

#include "base/file_names.h"
#include "base/limits.h"
#include "base/text.h"
#include "gate/settings.h"
#include "job/recipe.h"

namespace vramcast::gate {
namespace {

constexpr std::int64_t kSuiteFormat = 1;
constexpr Bytes kLargestSuite = mebibytes(1);

// "amp=bf16 bs=8". It is a key of the baseline, so the order in the file does not count.
std::string name_from_keys(const std::vector<Entry>& keys) {
  std::vector<std::string> parts;
  for (const Entry& key : keys) {
    const std::string value = !key.node().is_boolean() ? joined(key.words(), ",")
                              : key.is_true()          ? "true"
                                                       : "false";
    parts.push_back(printable(fmt::format("{}={}", key.key(), value)));
  }
  std::ranges::sort(parts);
  return parts.empty() ? "default" : joined(parts, " ");
}

class SuiteReader {
 public:
  explicit SuiteReader(const std::filesystem::path& path)
      : path_(path), file_(read_toml_file(path, kLargestSuite)) {
    defaults_.suite_folder = path.parent_path();
    defaults_.run["seed"] = {"0"};
    defaults_.source.run.recipe.counts_work = true;
    suite_.folder = canonical(absolute(path).parent_path());
    defaults_.source.run.recipe.folder = suite_.folder;
    suite_.baseline = std::filesystem::path(path).replace_extension(".baseline.toml");
  }

  Suite read() && {
    constexpr std::array<std::string_view, 5> kKeys = {"format", "baseline", "catalogue",
                                                       "defaults", "job"};
    // First, since a newer format may have other keys.
    if (const auto format = top("format")) format->check_format(kSuiteFormat);
    for (const Entry& entry : Entry("", file_).entries()) {
      if (std::ranges::count(kKeys, entry.key()) > 0) continue;
      if (is_setting(entry.key())) entry.refuse("belongs under [defaults], or in a [[job]]");
      entry.refuse_as_unknown(kKeys);
    }
    choose_catalogue();
    if (const auto baseline = top("baseline")) {
      suite_.baseline = resolved(defaults_.suite_folder, baseline->text());
      suite_.asks_for_baseline = true;
    }
    if (const auto defaults = top("defaults")) {
      defaults_ = with_keys_of(*defaults, Level::kDefaults, defaults_);
      for (const Entry& one : defaults_.configurations) {
        with_keys_of(one, Level::kConfiguration, defaults_);
      }
    }
    const std::optional<Entry> jobs = top("job");
    if (!jobs) throw InputError("{} has no jobs; each begins with [[job]]", path_.string());
    for (const Entry& job : jobs->tables()) add_job(job);
    return std::move(suite_);
  }

 private:
  [[nodiscard]] std::optional<Entry> top(const char* key) const {
    return file_.contains(key) ? std::optional(Entry(key, *file_.get(key))) : std::nullopt;
  }

  // The cards in one person's settings would give them other results than CI has.
  void choose_catalogue() const {
    const std::optional<Entry> named = top("catalogue");
    use_catalogue_file(named ? resolved(defaults_.suite_folder, named->text()) : "/dev/null");
    if (named) parsed(*named, [] { gpu_catalogue(); });
  }

  void add_job(const Entry& table) {
    Settings settings = with_keys_of(table, Level::kJob, defaults_);
    const Recipe& recipe = settings.source.run.recipe;
    const std::array sources = {!recipe.workload.empty(), !recipe.words.empty(),
                                settings.source.trace.has_value()};
    if (std::ranges::count(sources, true) != 1) {
      table.refuse("needs exactly one of 'workload', 'command' and 'trace'");
    }
    if (settings.source.trace) {
      if (!settings.of_run.empty()) settings.of_run.front().refuse("a trace is not run again");
      // What a job would make for real is predicted instead.
      for (const auto& [name, uses] : settings.run) {
        if (can_be_predicted(*find_option(name))) settings.question[name] = uses;
      }
    }
    SuiteJob job = {name_of(table, settings), table.place(), settings.source};
    if (const auto same = std::ranges::find(suite_.jobs, job.name, &SuiteJob::name);
        same != suite_.jobs.end()) {
      table.refuse(fmt::format("the one at {} is also called '{}'; give each its own 'name'",
                               same->place, job.name));
    }
    if (settings.configurations.empty()) add_configuration(table, "default", settings, job);
    for (const Entry& one : settings.configurations) {
      const Settings own = with_keys_of(one, Level::kConfiguration, settings);
      add_configuration(one, own.name.value_or(name_from_keys(own.of_question)), own, job);
    }
    if (!job.source.trace) {
      job.source.run = run_of(table, settings, job.configurations.front().gpus.front());
      for (const Configuration& one : job.configurations) {
        const Job& run = job.source.run;
        job.source.asks_other_sizes |=
            one.job.changes.parts() > 1 ||
            (one.job.sizes.batch && one.job.sizes.batch != run.sizes.batch);
        job.source.asks_other_cards |= one.gpus != std::vector{run.machine.gpu};
      }
    }
    suite_.jobs.push_back(std::move(job));
  }

  static std::string name_of(const Entry& table, const Settings& settings) {
    if (settings.name) return *settings.name;
    if (settings.source.trace) return printable(bare_name(*settings.source.trace));
    if (settings.source.run.recipe.workload.empty())
      table.refuse("one with a 'command' needs a 'name'");
    return printable(Entry("workload", *table.node().as_table()->get("workload")).text());
  }

  // The fault is laid at the key that its message begins with, if the job itself has that key.
  static Job run_of(const Entry& table, const Settings& settings, const Gpu* gpu) {
    try {
      Job run = read_job(settings.run, settings.source.run.recipe);
      run.machine.gpu = gpu;
      if (takes_batch(stored_recipe(run)) && !run.sizes.batch) {
        throw InputError("a workload, or a command with {{bs}}, needs 'bs'");
      }
      return run;
    } catch (const InputError& error) {
      const std::string_view fault = error.what();
      for (const Entry& key : table.entries()) {
        if (fault.starts_with("--" + key.key() + " ")) key.refuse(fault);
      }
      table.refuse(fault);
    }
  }

  void add_configuration(const Entry& table, const std::string& name, const Settings& settings,
                         SuiteJob& job) {
    const std::vector<const Gpu*>& gpus = settings.gpus;
    if (gpus.empty()) table.refuse("names no card; give it a 'gpu', or put one under [defaults]");
    Job asked = parsed(table, [&] { return read_job(settings.question); });
    for (const Configuration& other : job.configurations) {
      if (other.name != name) continue;
      const auto shared = std::ranges::find_first_of(gpus, other.gpus);
      if (shared == gpus.end()) continue;
      table.refuse(fmt::format("the one at {} is also '{}' on {}; give each its own 'name'",
                               other.place, name, (*shared)->id));
    }
    results_ += std::ssize(gpus);
    if (results_ > kMostConfigurations) {
      table.refuse(fmt::format("a suite is limited to {} configurations, counting each card",
                               kMostConfigurations));
    }
    suite_.asks_for_baseline |= settings.names_growth;
    job.configurations.push_back({name, table.place(), std::move(asked), gpus, settings.limits});
  }

  std::filesystem::path path_;
  toml::table file_;
  Settings defaults_;
  Suite suite_;
  std::int64_t results_ = 0;
};

}  // namespace

Suite read_suite(const std::filesystem::path& path) { return SuiteReader(path).read(); }

}  // namespace vramcast::gate
