#include "importers/profile/json_string.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace vramcast::profile {
namespace {

constexpr size_t kUnitLength = 6;  // of \u20ac

bool is_plain(unsigned char c) { return c >= 0x20 && c < 0x80 && c != '\\' && c != '"'; }

// The UTF-16 unit that starts the text, or -1.
int escaped_unit(std::string_view text) {
  if (text.size() < kUnitLength || !text.starts_with("\\u")) return -1;
  std::uint16_t unit = 0;
  const char* end = text.data() + kUnitLength;
  return std::from_chars(text.data() + 2, end, unit, 16).ptr == end ? unit : -1;
}

// The length of the escape that starts the text, or 0 if JSON has no such escape.
size_t escape_length(std::string_view text, std::string_view letters) {
  if (text.size() >= 2 && letters.find(text[1]) != std::string_view::npos) return 2;
  const int unit = escaped_unit(text);
  if (unit < 0xd800 || unit > 0xdfff) return unit < 0 ? 0 : kUnitLength;
  const int second = escaped_unit(text.substr(kUnitLength));
  return unit < 0xdc00 && second >= 0xdc00 && second <= 0xdfff ? 2 * kUnitLength : 0;
}

bool is_escaped(std::string_view text) {
  // All of the backslashes in torch\nn\functional.py(9) would pass for escapes.
  const bool is_path = text.find(".py(") != std::string_view::npos;
  const std::string_view letters = is_path ? "\"\\/" : "\"\\/bfnrt";
  for (size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at)) {
    const size_t length = escape_length(text.substr(at), letters);
    if (length == 0) return false;
    at += length;
  }
  return true;
}

bool append_awkward(std::string_view text, std::string& json) {
  const bool keeps_escapes = is_escaped(text);
  bool mended = false;
  while (!text.empty()) {
    const auto c = static_cast<unsigned char>(text[0]);
    size_t good = is_plain(c) ? 1 : 0;
    if (c == '\\' && keeps_escapes) good = 2;
    if (c >= 0x80) good = utf8_length(text);
    if (good > 0) {
      json += text.substr(0, good);
    } else {
      json += c < 0x80 ? fmt::format("\\u{:04x}", c) : "\\ufffd";
      mended = true;
    }
    text.remove_prefix(std::max<size_t>(good, 1));
  }
  return mended;
}

}  // namespace

bool append_json_string(std::string_view text, std::string& json) {
  bool mended = false;
  json += '"';
  if (std::ranges::all_of(text, [](unsigned char c) { return is_plain(c); })) {
    json += text;
  } else {
    mended = append_awkward(text, json);
  }
  json += '"';
  return mended;
}

}  // namespace vramcast::profile
