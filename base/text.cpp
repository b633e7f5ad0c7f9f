#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <numeric>

namespace vramcast {
namespace {

namespace utf = boost::locale::utf;

// The character that starts the text, and its length; 0 for bytes that are not UTF-8.
std::pair<utf::code_point, size_t> first_character(std::string_view text) {
  const auto* rest = text.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(rest, text.end());
  return {code, utf::is_valid_codepoint(code) ? static_cast<size_t>(rest - text.begin()) : 0};
}

// The same length, but 0 also for a control character: C0, C1, or a bidirectional override.
size_t printable_length(std::string_view text) {
  const auto [code, length] = first_character(text);
  const bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool breaks_xml = code == 0xfffe || code == 0xffff;
  return controls || reorders || breaks_xml ? 0 : length;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@%").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts.begin(), parts.end(), separator));
}

std::string alternatives(std::span<const std::string> names) {
  return joined(names.first(names.size() - 1), ", ") + " or " + names.back();
}

std::string three_figures(double number) {
  const int decimals = number >= 100 ? 0 : (number >= 10 ? 1 : 2);
  return fmt::format("{:.{}f}", number, decimals);
}

std::string duration_text(double seconds) {
  return seconds >= 1 ? three_figures(seconds) + " s" : three_figures(seconds * 1e3) + " ms";
}

std::string hyphenated(std::string_view constant) {
  std::string name = lower_case(constant);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

size_t utf8_length(std::string_view text) { return first_character(text).second; }

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    shown += length > 0 ? std::string(text.substr(0, length))
                        : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

std::string shell_line(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != to[j - 1])});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace vramcast
