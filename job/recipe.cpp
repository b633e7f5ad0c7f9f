#include "job/recipe.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "base/input_error.h"
#include "base/installation.h"
#include "base/limits.h"
#include "base/text.h"
#include "job/layout.h"
#include "job/options.h"
#include "proto/shown_recipe.h"
#include "simulator/catalogue/card.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

constexpr const char* kScale = "scale";  // it keeps the values of a command's other placeholders

std::string subject_of(const pb::Recipe& recipe) {
  const std::vector<std::string> words = secrets_of(recipe).shown_command();
  if (!recipe.workload().empty()) {
    fs::path model = words[0].substr(words[0].find(':') + 1);
    if (model.filename().empty() || model.filename() == "config.json") model = model.parent_path();
    return model.extension() == ".json" ? model.stem() : model.filename();
  }
  for (size_t i = 0; i < words.size(); ++i) {
    const fs::path word = words[i];
    if (word.extension() == ".py" || word.extension() == ".sh") return word.stem();
    if (word == "-m" && i + 2 < words.size() && words[i + 1] == "vramcast.notebook")
      return fs::path(words[i + 2]).stem();
    if (word == "-m" && i + 1 < words.size()) return words[i + 1];
  }
  return fs::path(words[0]).filename();
}

bool is_for_tracer(const pb::Recipe& recipe, const JobOption& option) {
  return option.made_by == MadeBy::kTracer ||
         (option.made_by == MadeBy::kEither && recipe.workload().empty());
}

bool is_beyond(const pb::Recipe& recipe, const JobOption& option) {
  return option.made_by == MadeBy::kWorkload && recipe.workload().empty();
}

// What the recipe keeps by name: its changes, and its sizes but for the batch.
Job named_options_of(const pb::Recipe& recipe) {
  Job job;
  for (const auto& [name, value] : recipe.workload_options()) {
    const JobOption* option = find_option(name);
    if (option == nullptr || (option->made_by == MadeBy::kNobody && name != kScale)) {
      throw InputError("workloads have no flag --{}", name);
    }
    if (is_beyond(recipe, *option)) {
      throw InputError("--{} is for built-in workloads; give a command its own flags", name);
    }
    option->field.read(job, value, option->flag());
  }
  return job;
}

std::vector<std::string> words_in(const pb::Recipe& recipe) {
  return {recipe.command().begin(), recipe.command().end()};
}

// Gives `--NAME` another value, where the command has that flag.
bool set_flag(pb::Recipe& recipe, const std::string& name, const std::string& value) {
  bool found = false;
  for (int i = 0; i < recipe.command_size(); ++i) {
    if (recipe.command(i) == "--" + name && i + 1 < recipe.command_size()) {
      recipe.set_command(i + 1, value);
    } else if (recipe.command(i).starts_with("--" + name + "=")) {
      recipe.set_command(i, fmt::format("--{}={}", name, value));
    } else {
      continue;
    }
    found = true;
  }
  return found;
}

void set_scale(pb::Recipe& recipe, const std::string& name, const std::string& value) {
  auto& options = *recipe.mutable_workload_options();
  if (!recipe.workload().empty()) {
    const JobOption* option = find_option(name);
    if (option == nullptr || option->field.part != JobPart::kSizes ||
        option->made_by == MadeBy::kNobody) {
      throw InputError("--scale of a built-in workload takes size or seq, not '{}'", name);
    }
    options[name] = value;
  } else if (has_placeholder(words_in(recipe), name)) {
    Job kept = named_options_of(recipe);
    kept.sizes.by_name[name] = value;
    options[kScale] = find_option(kScale)->field.write(kept).value();
  } else if (!set_flag(recipe, name, value)) {
    throw InputError(
        "--scale {0}: the command has neither {{{0}}} nor a flag --{0}; trace it with one", name);
  }
}

void check_switches(const Changes& changes, const pb::Recipe& recipe) {
  if (recipe.workload().empty() && changes.parallel == Parallelism::kDataParallel) {
    throw InputError("--parallel dp is for built-in workloads; give a command its own flags");
  }
  if (changes.offloads && changes.strategy() < Parallelism::kFsdp) {
    throw InputError("--offload moves what is sharded; add --parallel fsdp, or a stage of ZeRO");
  }
  if (recipe.workload().empty()) return;
  if (changes.micro_batch || changes.strategy() > Parallelism::kFsdp) {
    throw InputError(
        "--micro-batch and ZeRO are for a command that uses a Trainer; a built-in workload takes "
        "--accumulate and --parallel fsdp");
  }
  const bool changes_model =
      changes.fuses_loss || changes.weights || changes.lora_rank || changes.quantization;
  if (changes_model && !recipe.workload().starts_with("hf:")) {
    throw InputError("--dtype, --lora, --quantize and --fused-loss are for hf: workloads");
  }
  if (changes.quantization && !changes.lora_rank) {
    throw InputError("quantized weights cannot be trained; add --lora RANK");
  }
}

// A local configuration is stored by its full path, so that it is found again from any folder.
std::string portable(const std::string& workload) {
  constexpr std::string_view kHub = "hf:";
  if (!workload.starts_with(kHub)) return workload;
  const fs::path path = workload.substr(kHub.size());
  std::error_code error;
  const bool is_local = fs::is_regular_file(path, error) || fs::exists(path / "config.json", error);
  return is_local && !path.empty() ? "hf:" + fs::absolute(path).lexically_normal().string()
                                   : workload;
}

}  // namespace

pb::Recipe stored_recipe(const Job& job) {
  const Recipe& own = job.recipe;
  pb::Recipe recipe;
  recipe.set_workload(portable(own.workload));
  for (const std::string& word : own.words) recipe.add_command(word);
  if (!own.words.empty()) recipe.set_folder(own.folder);
  add_to_recipe(job, recipe);
  if (own.steps != kAutoSteps || !own.workload.empty()) {
    recipe.set_steps(
        static_cast<std::int32_t>(own.steps == kAutoSteps ? kWorkloadSteps : own.steps));
  } else {
    recipe.set_time_limit(static_cast<std::int32_t>(own.time_limit));
    recipe.set_counts_work(own.counts_work);
  }
  if (own.devices) recipe.set_devices(static_cast<std::int32_t>(*own.devices));
  recipe.set_compute(own.computes);
  if (own.seed) recipe.set_seed(*own.seed);
  if (own.rank) recipe.set_rank(static_cast<std::int32_t>(*own.rank));
  recipe.set_is_batch_global(job.sizes.global_batch && own.workload.empty());
  check_recipe(recipe);
  return recipe;
}

void add_to_recipe(const Job& job, pb::Recipe& recipe) {
  auto& options = *recipe.mutable_workload_options();
  for (const JobOption& option : job_options()) {
    const auto text = option.made_by == MadeBy::kNobody ? std::nullopt : option.field.write(job);
    if (!text) continue;
    std::string& kept = options[std::string(option.name)];
    const bool adds = option.field.form == JobField::Form::kList && !kept.empty();
    kept = adds ? fmt::format("{},{}", kept, *text) : *text;
  }
  for (const auto& [name, value] : job.sizes.by_name) set_scale(recipe, name, value);
  if (job.machine.nodes) recipe.set_nodes(static_cast<std::int32_t>(*job.machine.nodes));
  if (job.machine.network) recipe.set_network(*job.machine.network);
  if (!job.changes.world) {
    const std::int64_t least = std::min(Layout(recipe).ranks_of_replica(), kLargestWorld);
    if (recipe.world() == 0 && least > 1) recipe.set_world(static_cast<std::int32_t>(least));
    return;
  }
  // It keeps its strategy, and has machines of the size that it had.
  const bool is_resized = recipe.world() > 0 && !job.changes.parallel;
  if (is_resized && recipe.nodes() > 0 && !job.machine.nodes) {
    const std::int64_t ranks = *job.changes.world * recipe.nodes();
    recipe.set_nodes(static_cast<std::int32_t>((ranks + recipe.world() - 1) / recipe.world()));
  }
  const bool is_one_process = job.changes.parallel == Parallelism::kDataParallel;
  const auto count = static_cast<std::int32_t>(*job.changes.world);
  recipe.set_world(is_one_process ? 0 : count);
  recipe.set_devices(is_one_process ? count : 0);
  if (!job.changes.parallel && !is_resized) options.erase("parallel");
}

Changes traced_change(const pb::Recipe& recipe, const std::string& option) {
  Job job;
  const auto kept = recipe.workload_options().find(option);
  if (kept != recipe.workload_options().end()) {
    find_option(option)->field.read(job, kept->second, "the trace's --" + option);
  }
  return job.changes;
}

std::vector<std::string> flags_beyond(const pb::Recipe& recipe, const Changes& changes) {
  std::vector<std::string> flags;
  for (const JobOption& option : job_options()) {
    if (is_beyond(recipe, option) && option.field.write({.changes = changes})) {
      flags.push_back(option.flag());
    }
  }
  return flags;
}

std::vector<std::string> imitated_flags(const pb::Recipe& recipe) {
  std::vector<std::string> flags;
  for (const auto& [name, value] : options_for_tracer(recipe)) {
    const JobOption& option = *find_option(name);
    if (option.made_by == MadeBy::kEither) flags.push_back(option.flag());
  }
  return flags;
}

void check_recipe(const pb::Recipe& recipe) {
  if (recipe.workload().empty() == recipe.command().empty()) {
    throw InputError(
        "name either a workload or a command: `trace run yolov3 --bs 16`, or "
        "`trace run --bs 32 -- python train.py`");
  }
  if (named_options_of(recipe).changes.parts() > 1 && !takes_batch(recipe)) {
    throw InputError(
        "--accumulate gives a command the size of one part through {{bs}}; put that where it takes "
        "its batch size, as in `trace run --bs 32 --accumulate 4 -- python train.py -b {{bs}}`");
  }
  if (recipe.world() < 0 || recipe.world() > kLargestWorld || recipe.devices() < 0 ||
      recipe.devices() > kMostDevices) {
    throw InputError("--world is limited to {}, and --devices to {}", kLargestWorld, kMostDevices);
  }
  if (recipe.workload_options().contains("parallel") && recipe.world() + recipe.devices() == 0) {
    throw InputError("--parallel needs the number of GPUs; add --world N");
  }
  check_switches(named_options_of(recipe).changes, recipe);
  check_layout(recipe);
  if (!recipe.workload().empty() && recipe.steps() <= 0) {
    throw InputError("a built-in workload has no end of its own; give --steps a number");
  }
}

bool takes_batch(const pb::Recipe& recipe) {
  return !recipe.workload().empty() || has_placeholder(words_in(recipe), "bs");
}

bool has_placeholder(std::span<const std::string> words, std::string_view name) {
  return std::ranges::any_of(words, [placeholder = fmt::format("{{{}}}", name)](const auto& word) {
    return word.find(placeholder) != std::string::npos;
  });
}

void fill_in(std::vector<std::string>& words, std::string_view name, const std::string& value) {
  const std::string placeholder = fmt::format("{{{}}}", name);
  for (std::string& word : words) {
    for (size_t at = 0; (at = word.find(placeholder, at)) != std::string::npos;
         at += value.size()) {
      word.replace(at, placeholder.size(), value);
    }
  }
}

std::map<std::string, std::string> named_sizes(const pb::Recipe& recipe) {
  const Sizes sizes = named_options_of(recipe).sizes;
  std::map<std::string, std::string> values = sizes.by_name;
  if (sizes.image) values["size"] = std::to_string(*sizes.image);
  if (sizes.sequence) values["seq"] = std::to_string(*sizes.sequence);
  return values;
}

int devices_of(const pb::Recipe& recipe) {
  if (recipe.devices() > 0) return recipe.devices();
  constexpr int kUsualNode = 8;
  int devices = recipe.nodes() > 0 ? std::clamp(recipe.world() / recipe.nodes(), 1, kMostDevices)
                                   : std::clamp(recipe.world(), 1, kUsualNode);
  while (recipe.world() % devices != 0) --devices;
  return devices;
}

std::vector<std::string> command_for(const pb::Recipe& recipe, std::int64_t batch) {
  if (batch == 0 && takes_batch(recipe)) {
    throw InputError("{} needs a batch size; add --bs N",
                     recipe.workload().empty() ? "{bs}" : recipe.workload());
  }
  const Job named = named_options_of(recipe);
  if (recipe.workload().empty()) {
    std::vector<std::string> words = words_in(recipe);
    const std::int64_t parts = named.changes.parts();
    fill_in(words, "bs", std::to_string((batch + parts - 1) / parts));
    for (const auto& [name, value] : named.sizes.by_name) fill_in(words, name, value);
    return words;
  }
  std::vector<std::string> words = {python_for_workloads(), "-m", "vramcast.workloads",
                                    fmt::format("--bs={}", batch),
                                    fmt::format("--steps={}", recipe.steps())};
  for (const JobOption& option : job_options()) {
    if (option.made_by == MadeBy::kNobody || is_for_tracer(recipe, option)) continue;
    if (const auto text = option.field.write(named)) words.push_back(option.flag() + "=" + *text);
  }
  words.insert(words.end(), {"--", recipe.workload()});
  return words;
}

std::string command_line_for(const pb::Recipe& recipe, std::int64_t batch) {
  return shell_line(Secrets(command_for(recipe, batch)).shown_command());
}

std::map<std::string, std::string> options_for_tracer(const pb::Recipe& recipe) {
  const Job named = named_options_of(recipe);
  std::map<std::string, std::string> values;
  for (const JobOption& option : job_options()) {
    const auto text = is_for_tracer(recipe, option) ? option.field.write(named) : std::nullopt;
    if (text) values.emplace(option.name, *text);
  }
  return values;
}

std::string default_trace_name(const pb::Recipe& recipe, std::int64_t batch) {
  constexpr size_t kLongestSubject = 100;
  std::string name = subject_of(recipe).substr(0, kLongestSubject);
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '_' && c != '.'; },
      '-');
  name.erase(0, name.find_first_not_of(".-"));
  if (name.empty()) name = "step";
  return batch > 0 ? fmt::format("{}-bs{}.vtrace", name, batch) : name + ".vtrace";
}

}  // namespace vramcast
