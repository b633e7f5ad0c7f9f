#include "cli/report/project_paths.h"

#include <string_view>

namespace vramcast::cli {
namespace {

void remove_prefixes(std::string& text, const std::string& prefix) {
  // Otherwise "/app/" would be cut out of "/srv/app/train.py".
  constexpr std::string_view kBeforeAPath = " \n\"'`(=,";
  const auto is_word_edge = [&](size_t at) {
    return at >= text.size() || kBeforeAPath.find(text[at]) != kBeforeAPath.npos;
  };
  for (size_t at = text.find(prefix); at != text.npos; at = text.find(prefix, at + 1)) {
    const bool names_the_folder = is_word_edge(at + prefix.size());
    if ((at == 0 || is_word_edge(at - 1)) && !names_the_folder) text.erase(at, prefix.size());
  }
}

}  // namespace

void shorten_paths(Json& value, const std::string& folder) {
  if (folder.size() < 2) return;  // not known, or the root
  if (value.is_structured()) {
    for (Json& item : value) shorten_paths(item, folder);
  } else if (value.is_string()) {
    remove_prefixes(value.get_ref<std::string&>(), folder + "/");
  }
}

}  // namespace vramcast::cli
