#include "tracer/launcher/recipe.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <regex>

#include "base/input_error.h"
#include "base/installation.h"
#include "base/limits.h"
#include "base/text.h"
#include "proto/shown_recipe.h"
#include "simulator/catalogue/card.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBatchPlaceholder = "{bs}";

struct WorkloadFlag {
  const char* pattern;
  const char* expected;
};

const std::map<std::string, WorkloadFlag>& workload_flags() {
  static const std::map<std::string, WorkloadFlag> flags = {
      {"size", {"[1-9][0-9]{0,4}", "a number of pixels from 1 to 99999"}},
      {"seq", {"[1-9][0-9]{0,6}", "a number of tokens from 1 to 9999999"}},
      {"amp", {"fp16|bf16|off", "fp16, bf16 or off"}},
      {"accumulate", {"[1-9][0-9]{0,7}", "a number of parts"}},
      {"cuda-graphs", {"whole|split|alternate|off", "whole, split, alternate or off"}},
      {"parallel", {"ddp|fsdp|dp", "ddp, fsdp or dp"}},
      {"optimizer",
       {"(sgd|sgd-momentum|adam|adamw)(:(single|foreach|fused|in-backward))?",
        "sgd, sgd-momentum, adam or adamw, optionally with :single, :foreach, :fused or "
        ":in-backward"}}};
  return flags;
}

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
    if (word == "-m" && i + 1 < words.size()) return words[i + 1];
  }
  return fs::path(words[0]).filename();
}

// The values of a command's placeholders, other than {bs}.
std::map<std::string, std::string> scales_of(const pb::Recipe& recipe) {
  std::map<std::string, std::string> scales;
  const auto option = recipe.workload_options().find("scale");
  if (option == recipe.workload_options().end()) return scales;
  for (const std::string& pair : split(option->second, ',')) {
    scales[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
  }
  return scales;
}

bool has_placeholder(const pb::Recipe& recipe, std::string_view placeholder) {
  return std::ranges::any_of(recipe.command(), [&](const std::string& word) {
    return word.find(placeholder) != std::string::npos;
  });
}

void fill_in(std::vector<std::string>& words, std::string_view placeholder,
             const std::string& value) {
  for (std::string& word : words) {
    for (size_t at = 0; (at = word.find(placeholder, at)) != std::string::npos;
         at += value.size()) {
      word.replace(at, placeholder.size(), value);
    }
  }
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

}  // namespace

bool is_for_any_program(std::string_view option) {
  return option == "freeze" || option == "checkpoint" || option == "plan" || option == "scale";
}

void set_scale(pb::Recipe& recipe, const std::string& scale) {
  constexpr size_t kLongestScale = 128;
  std::smatch parts;
  if (scale.size() > kLongestScale ||
      !std::regex_match(scale, parts, std::regex(R"(([A-Za-z_][-\w]*) *= *([0-9][0-9.x]*))"))) {
    throw InputError("--scale must be a name and a number, as in size=608, not '{}'", scale);
  }
  const std::string name = parts[1];
  if (name == "bs") throw InputError("the batch size is given with --bs, not with --scale");
  auto& options = *recipe.mutable_workload_options();
  if (!recipe.workload().empty()) {
    if (name != "size" && name != "seq") {
      throw InputError("--scale of a built-in workload takes size or seq, not '{}'", name);
    }
    options[name] = parts[2];
  } else if (has_placeholder(recipe, "{" + name + "}")) {
    std::map<std::string, std::string> scales = scales_of(recipe);
    scales[name] = parts[2];
    std::vector<std::string> pairs;
    pairs.reserve(scales.size());
    for (const auto& [known, value] : scales) pairs.push_back(fmt::format("{}={}", known, value));
    options["scale"] = joined(pairs, ",");
  } else if (!set_flag(recipe, name, parts[2])) {
    throw InputError(
        "--scale {0}: the command has neither {{{0}}} nor a flag --{0}; trace it with one", name);
  }
}

void check_recipe(const pb::Recipe& recipe) {
  if (recipe.workload().empty() == recipe.command().empty()) {
    throw InputError(
        "name either a workload or a command: `trace run yolov3 --bs 16`, or "
        "`trace run --bs 32 -- python train.py`");
  }
  for (const auto& [name, value] : recipe.workload_options()) {
    if (is_for_any_program(name)) continue;
    const auto flag = workload_flags().find(name);
    if (flag == workload_flags().end()) throw InputError("workloads have no flag --{}", name);
    if (recipe.workload().empty()) {
      throw InputError("--{} is for built-in workloads; give a command its own flags", name);
    }
    constexpr size_t kLongestValue = 64;
    if (value.size() > kLongestValue ||
        !std::regex_match(value, std::regex(flag->second.pattern))) {
      throw InputError("--{} must be {}, not '{}'", name, flag->second.expected, value);
    }
  }
  if (recipe.world() < 0 || recipe.world() > kLargestWorld || recipe.devices() < 0 ||
      recipe.devices() > kMostDevices) {
    throw InputError("--world is limited to {}, and --devices to {}", kLargestWorld, kMostDevices);
  }
  if (recipe.workload_options().contains("parallel") && recipe.world() + recipe.devices() == 0) {
    throw InputError("--parallel needs the number of GPUs; add --world N");
  }
  if (!recipe.workload().empty() && recipe.steps() <= 0) {
    throw InputError("a built-in workload has no end of its own; give --steps a number");
  }
}

bool takes_batch(const pb::Recipe& recipe) {
  return !recipe.workload().empty() || has_placeholder(recipe, kBatchPlaceholder);
}

int devices_of(const pb::Recipe& recipe) {
  if (recipe.devices() > 0) return recipe.devices();
  constexpr int kUsualNode = 8;
  int devices = std::clamp(recipe.world(), 1, kUsualNode);
  while (recipe.world() % devices != 0) --devices;
  return devices;
}

std::vector<std::string> command_for(const pb::Recipe& recipe, std::int64_t batch) {
  if (batch == 0 && takes_batch(recipe)) {
    throw InputError("{} needs a batch size; add --bs N",
                     recipe.workload().empty() ? kBatchPlaceholder : recipe.workload());
  }
  if (recipe.workload().empty()) {
    std::vector<std::string> words(recipe.command().begin(), recipe.command().end());
    fill_in(words, kBatchPlaceholder, std::to_string(batch));
    for (const auto& [name, value] : scales_of(recipe)) fill_in(words, "{" + name + "}", value);
    return words;
  }
  std::vector<std::string> words = {python_for_workloads(), "-m", "vramcast.workloads",
                                    fmt::format("--bs={}", batch),
                                    fmt::format("--steps={}", recipe.steps())};
  for (const auto& [name, value] : recipe.workload_options()) {
    if (!is_for_any_program(name)) words.push_back(fmt::format("--{}={}", name, value));
  }
  words.insert(words.end(), {"--", recipe.workload()});
  return words;
}

std::string command_line_for(const pb::Recipe& recipe, std::int64_t batch) {
  return shell_line(Secrets(command_for(recipe, batch)).shown_command());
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
