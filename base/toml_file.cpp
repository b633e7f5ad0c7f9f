#include "base/toml_file.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/typed_file.h"

namespace vramcast {
namespace {

constexpr size_t kLongestKeyShown = 100;

// Past the string or comment that starts there, or else past that one character.
size_t end_of_toml_token(std::string_view text, size_t at) {
  const char first = text[at];
  if (first == '#') return std::min(text.find('\n', at), text.size());
  if (first != '"' && first != '\'') return at + 1;
  const std::string triple(3, first);
  const size_t quotes = text.substr(at).starts_with(triple) ? 3 : 1;
  for (at += quotes; at < text.size() && text.compare(at, quotes, triple, 0, quotes) != 0; ++at) {
    if (first == '"' && text[at] == '\\') ++at;
  }
  // A long string's own text may end in quotes.
  return quotes == 1 ? at + 1 : text.find_first_not_of(first, at);
}

// toml++ recurses once for each part of a dotted key, with no limit of its own.
std::string read_toml_text(const std::filesystem::path& path, Bytes limit) {
  constexpr int kMostDots = 1000;
  std::string text = read_typed_file(path, limit);
  int dots = 0;
  int open_brackets = 0;  // within them, a line goes on
  for (size_t at = 0; at < text.size(); at = end_of_toml_token(text, at)) {
    const char c = text[at];
    if (c == '[' || c == '{') ++open_brackets;
    if (c == ']' || c == '}') --open_brackets;
    if (c == '\n' && open_brackets <= 0) dots = 0;
    if (c != '.' || ++dots <= kMostDots) continue;
    throw InputError("{}:{}: a line is limited to {} dots", path.string(),
                     std::ranges::count(text.substr(0, at), '\n') + 1, kMostDots);
  }
  return text;
}

}  // namespace

std::string Entry::place() const {
  const toml::source_region& source = node_->source();
  return fmt::format("{}:{}", source.path ? *source.path : "", source.begin.line);
}

void Entry::refuse(std::string_view fault) const {
  throw InputError("{}: '{}': {}", place(), key_.substr(0, kLongestKeyShown), fault);
}

void Entry::refuse_as_unknown(std::span<const std::string_view> known) const {
  const std::string start = lower_case(key_.substr(0, kLongestKeyShown));
  const std::string_view nearest = std::ranges::min(known, {}, [&](std::string_view name) {
    return std::pair(!name.starts_with(start), edit_distance(start, name));
  });
  refuse(fmt::format("unknown key; the nearest is '{}'", nearest));
}

std::string Entry::text() const {
  if (!node_->is_string()) refuse("must be text, in quotes");
  std::string value = node_->as_string()->get();
  if (value.find('\0') != std::string::npos) refuse("cannot hold a null character");
  return value;
}

std::string Entry::word() const {
  if (node_->is_integer()) return std::to_string(node_->as_integer()->get());
  if (!node_->is_string()) refuse("must be a whole number, or text in quotes");
  return text();
}

std::vector<std::string> Entry::words() const {
  if (!node_->is_array()) return {word()};
  std::vector<std::string> all;
  for (const toml::node& item : *node_->as_array()) all.push_back(Entry(key_, item).word());
  return all;
}

bool Entry::is_true() const {
  if (!node_->is_boolean()) refuse("must be true or false, with no quotes");
  return node_->as_boolean()->get();
}

std::int64_t Entry::number(std::int64_t least, std::int64_t most) const {
  const std::optional<std::int64_t> value = node_->value_exact<std::int64_t>();
  if (!value || *value < least || *value > most) {
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  }
  return *value;
}

double Entry::real(double least, double most) const {
  const std::optional<double> value = node_->is_number() ? node_->value<double>() : std::nullopt;
  if (!value || !(*value >= least && *value <= most)) {
    refuse(fmt::format("must be a number from {} to {}", least, most));
  }
  return *value;
}

std::vector<Entry> Entry::entries() const {
  if (!node_->is_table()) refuse("must be a table");
  std::vector<Entry> all;
  for (const auto& [key, value] : *node_->as_table())
    all.emplace_back(std::string(key.str()), value);
  std::ranges::stable_sort(all, {},
                           [](const Entry& one) { return one.node().source().begin.line; });
  return all;
}

std::vector<Entry> Entry::tables() const {
  if (!node_->is_array_of_tables()) refuse("must be a list of tables, each headed by [[ ]]");
  std::vector<Entry> all;
  for (const toml::node& table : *node_->as_array()) all.emplace_back(key_, table);
  return all;
}

void Entry::check_format(std::int64_t newest) const {
  const std::int64_t format = node_->value_exact<std::int64_t>().value_or(0);
  if (format < 1)
    refuse(fmt::format("must be a format's number, such as {}, with no quotes", newest));
  if (format > newest) {
    refuse(fmt::format("format {} is of a newer vramcast, and this one reads up to {}; upgrade it",
                       format, newest));
  }
}

toml::table read_toml_file(const std::filesystem::path& path, Bytes limit) {
  const std::string text = read_toml_text(path, limit);
  try {
    return toml::parse(text, path.string());
  } catch (const toml::parse_error& error) {
    const std::vector<std::string> lines = split(text, '\n');
    const size_t number = std::clamp<size_t>(error.source().begin.line, 1, lines.size());
    const std::string line = Secrets({&lines[number - 1], 1}).shown_command()[0];
    throw InputError("{}:{}: {}; the line is: {}", path.string(), number, error.description(),
                     trimmed(line).substr(0, kLongestKeyShown));
  }
}

}  // namespace vramcast
