#include "cli/parser/completion.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/input_error.h"
#include "base/text.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::cli {
namespace {

// Bash cuts words at = and :, and replaces only the last piece, which is $2.
constexpr std::string_view kBashScript = R"(_vramcast() {
  local line=${COMP_LINE:0:COMP_POINT} words word
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  local kept=${words[-1]%"$2"}
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    printf -v word %q "${word#"$kept"}"
    COMPREPLY+=("${word//\\,/,}")
  done < <(vramcast completion -- "${words[@]}" 2>/dev/null)
}
complete -o default -F _vramcast vramcast trace simulate
)";

constexpr std::string_view kZshScript = R"zsh(#compdef vramcast trace simulate
_vramcast() {
  local -a found
  found=(${(f)"$(vramcast completion -- "${(@)words[1,CURRENT]}" 2>/dev/null)"})
  found=("${(@)found//:/\\:}")
  found=("${(@)found/$'\t'/:}")
  if [[ -n $found ]]; then _describe vramcast found; else _files; fi
}
if [[ $funcstack[1] == _vramcast ]]; then
  _vramcast
else
  compdef _vramcast vramcast trace simulate
fi
)zsh";

constexpr std::string_view kFishScript = R"(function __vramcast_complete
    set -l last (commandline -ct)
    vramcast completion -- (commandline -opc) "$last" 2>/dev/null | string match -er .
end
for name in vramcast trace simulate
    complete -c $name -n '__vramcast_complete >/dev/null' -f -a '(__vramcast_complete)'
end
)";

ExitCode print_script(const std::string& shell) {
  const std::map<std::string, std::string_view> scripts = {
      {"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}};
  if (!scripts.contains(shell)) {
    throw InputError("completion takes bash, zsh or fish, not '{}'", shell);
  }
  fmt::print("{}", scripts.at(shell));
  return kAnswered;
}

struct Choice {
  std::string word, description;
};

// A flag's type is shown in --help as "fp16|bf16|off", or with a comma after it for a list.
std::vector<Choice> values_of(const CLI::Option& option) {
  std::string type = option.get_type_name();
  std::vector<Choice> choices;
  if (option.check_lname("gpu")) {
    if (type.ends_with(',')) choices.push_back({"all", "Every card"});
    for (const Gpu& gpu : gpu_catalogue()) {
      choices.push_back({gpu.id, gpu.card.name});
      for (const std::string& alias : gpu.aliases) choices.push_back({alias, gpu.card.name});
    }
  } else if (type.find('|') != std::string::npos) {
    std::erase_if(type, [](char one) { return one == '[' || one == '=' || one == ']'; });
    for (const std::string& word : split(type, '|')) {
      if (word == lower_case(word)) choices.push_back({word, ""});
    }
  }
  return choices;
}

std::vector<Choice> flags_of(const CLI::App& app) {
  std::vector<Choice> choices;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      choices.push_back({"--" + name, option->get_description()});
    }
  }
  return choices;
}

std::vector<Choice> operands_of(const CLI::App& app) {
  std::vector<Choice> choices;
  for (const CLI::App* one : app.get_subcommands(nullptr)) {
    choices.push_back({one->get_name(), one->get_description()});
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) std::ranges::copy(values_of(*option), back_inserter(choices));
  }
  return choices;
}

const CLI::App& named_command(const CLI::App& root, std::span<const std::string> words) {
  const CLI::App* app = &root;
  for (const std::string& word : words) {
    const auto named =
        app->get_subcommands([&](const CLI::App* one) { return one->check_name(word); });
    if (!named.empty()) app = named.front();
  }
  return *app;
}

const CLI::Option* flag_with_value(const CLI::App& app, const std::string& word) {
  const CLI::Option* option = word.starts_with('-') ? app.get_option_no_throw(word) : nullptr;
  return option != nullptr && option->get_items_expected_max() > 0 ? option : nullptr;
}

}  // namespace

void add_completion(CLI::App& root, CommandSet& commands) {
  auto [app, shell] = commands.add(
      root,
      {"completion", "Print a script that completes commands, flags and cards in a shell",
       "source <(vramcast completion bash)\nvramcast completion fish | source"},
      print_script);
  app.add_option("shell", shell, "The shell")->type_name("bash|zsh|fish")->required();
}

void print_completions(const CLI::App& root, std::span<const std::string> typed) {
  if (typed.size() < 2) return;
  std::vector<std::string> before(typed.begin(), typed.end() - 1);
  if (std::ranges::count(before, "--") > 0) return;
  before.front() = std::filesystem::path(before.front()).filename();
  const CLI::App& app = named_command(root, before);

  const std::string& last = typed.back();
  const size_t equals = last.find('=');
  const CLI::Option* option =
      flag_with_value(app, equals == std::string::npos ? before.back() : last.substr(0, equals));
  std::vector<Choice> choices;
  std::string kept;
  if (option != nullptr) {
    choices = values_of(*option);
    kept = last.substr(0, last.find_last_of("=,") + 1);
  } else {
    choices = last.starts_with('-') ? flags_of(app) : operands_of(app);
  }
  for (const auto& [word, description] : choices) {
    if (!(kept + word).starts_with(last)) continue;
    fmt::print("{}\t{}\n", printable(kept + word), printable(description));
  }
}

}  // namespace vramcast::cli
