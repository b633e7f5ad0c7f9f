#include "importers/snapshot/pickle_literals.h"

#include <boost/locale/utf.hpp>
#include <charconv>

namespace vramcast::snapshot {
namespace {

// Takes exactly `digits` hexadecimal digits off the front.
std::optional<std::uint32_t> take_hexadecimal(std::string_view& text, size_t digits) {
  if (text.size() < digits) return std::nullopt;
  std::uint32_t number = 0;
  const char* end = text.data() + digits;
  if (std::from_chars(text.data(), end, number, 16).ptr != end) return std::nullopt;
  text.remove_prefix(digits);
  return number;
}

char take_character(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

}  // namespace

Value binary_integer(std::string_view bytes) {
  if (bytes.empty()) return Value::integer(0);
  const bool negative = (static_cast<unsigned char>(bytes.back()) & 0x80U) != 0;
  while (bytes.size() > sizeof(std::int64_t) && bytes.back() == (negative ? '\xff' : '\0')) {
    bytes.remove_suffix(1);
  }
  if (bytes.size() > sizeof(std::int64_t)) return Value::opaque();
  std::uint64_t bits = negative ? ~std::uint64_t{0} : 0;
  for (size_t i = bytes.size(); i-- > 0;) bits = bits << 8U | static_cast<unsigned char>(bytes[i]);
  const auto number = static_cast<std::int64_t>(bits);
  return (number < 0) == negative ? Value::integer(number) : Value::opaque();
}

std::optional<Value> decimal_integer(std::string_view line) {
  if (line.ends_with('L')) line.remove_suffix(1);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
  if (line.empty() || end != line.data() + line.size()) return std::nullopt;
  return error == std::errc() ? Value::integer(number) : Value::opaque();
}

std::optional<Value> decimal_real(std::string_view line) {
  double number = 0;
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
  if (line.empty() || end != line.data() + line.size()) return std::nullopt;
  return error == std::errc() ? Value::real(number) : Value::opaque();
}

std::optional<std::string> escaped_unicode(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    std::optional<std::uint32_t> point = static_cast<unsigned char>(take_character(line));
    if (point == '\\' && line.starts_with('\\')) {
      // Neither of the two is an escape, nor does the second begin one.
      text.push_back(take_character(line));
    } else if (point == '\\' && (line.starts_with('u') || line.starts_with('U'))) {
      const size_t digits = take_character(line) == 'u' ? 4 : 8;
      if (line.size() < digits) break;  // a long line may have been shortened here
      point = take_hexadecimal(line, digits);
    }
    if (!point || *point > 0x10FFFF) return std::nullopt;
    boost::locale::utf::utf_traits<char>::encode(*point, std::back_inserter(text));
  }
  return text;
}

std::optional<std::string> quoted_string(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back()) return std::nullopt;
  if (line.front() != '\'' && line.front() != '"') return std::nullopt;
  line = line.substr(1, line.size() - 2);
  std::string text;
  while (!line.empty()) {
    char character = take_character(line);
    if (character == '\\') {
      if (line.empty()) return std::nullopt;
      character = take_character(line);
      if (const size_t named = std::string_view("nrt").find(character); named < 3) {
        character = "\n\r\t"[named];
      } else if (character == 'x') {
        const auto byte = take_hexadecimal(line, 2);
        if (!byte) return std::nullopt;
        character = static_cast<char>(*byte);
      }
    }
    text.push_back(character);
  }
  return text;
}

}  // namespace vramcast::snapshot
