#include "analyzer/diagnosis/pasted_text.h"

#include <algorithm>
#include <array>
#include <utility>

namespace vramcast::diagnosis {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// These bound the work done at one place, which keeps the whole linear.
constexpr size_t kLongestField = 200;
constexpr size_t kLongestBar = 400;
constexpr int kMostEmptyLines = 8;

constexpr bool is_blank(char c) { return c == ' ' || c == '|'; }

// The length of the terminal code that starts the text, or 0. Its ESC may have been spelled out by
// a logger, or lost to the clipboard.
size_t terminal_code_length(std::string_view text) {
  if (text.starts_with("\x1b]")) {
    return std::min(text.find_first_of("\a\x1b\n", 2), text.size());
  }
  if (text.starts_with("\x1b(B")) return 3;
  constexpr std::array<std::string_view, 8> kStarts = {"\x1b[", "\\x1b[", "\\u001b[", "\\033[",
                                                       "\\e[",  "#033[",  "^[[",      "["};
  for (const std::string_view start : kStarts) {
    if (!text.starts_with(start)) continue;
    const size_t last = text.substr(0, 40).find_first_not_of("0123456789;?", start.size());
    if (last == kNowhere) return 0;
    return start != "[" || (last > 1 && text[last] == 'm') ? last + 1 : 0;
  }
  return 0;
}

// Takes the markup that starts `text`, if any does, and returns the blank that stands for it.
std::optional<std::string_view> take_markup(std::string_view& text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kMarkup = {
      {{"\\r\\n", "\n"},
       {"\\n", "\n"},
       {"<br>", "\n"},
       {"<br/>", "\n"},
       {"&nbsp;", " "},
       {"&gt;", " "},
       {"&quot;", ""}}};
  if (const size_t length = terminal_code_length(text); length > 0) {
    text.remove_prefix(length);
    return "";
  }
  for (const auto& [markup, blank] : kMarkup) {
    if (text.starts_with(markup)) {
      text.remove_prefix(markup.size());
      return blank;
    }
  }
  return std::nullopt;
}

// Rich's log handler puts "train.py:45" in a column to the right of a message's first line.
void drop_source_column(std::string& text) {
  const std::string_view tail =
      std::string_view(text).substr(text.size() - std::min(text.size(), kLongestField));
  const size_t colon = tail.find_last_not_of("0123456789 ");
  if (colon == kNowhere || !tail.substr(0, colon + 1).ends_with(".py:")) return;
  const size_t blank = tail.find_last_of(" \n", colon);
  if (blank != kNowhere && tail[blank] == ' ') text.resize(text.size() - tail.size() + blank);
}

void append_plain(std::string& text, char c) {
  switch (c) {
    case '\0':
    case '"':
    case '\'':
    case '`':
    case '*':
    case '\\':
      return;
    case '\n':
      drop_source_column(text);
      text += c;
      return;
    default:
      break;
  }
  if (c > ' ' && c <= '~' && c != '>' && c != '#') {
    text += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  } else if (!text.empty() && text.back() != ' ') {
    text += ' ';
  }
}

// Stays at the end of the line if it has no more fields.
size_t field_end(std::string_view text, size_t at) {
  const size_t limit = std::min(text.size(), at + kLongestField);
  while (at < limit && is_blank(text[at])) ++at;
  while (at < limit && !is_blank(text[at]) && text[at] != '\n') {
    const char c = text[at++];
    if (c == ']' || c == ')' || c == ':') break;
  }
  return at;
}

size_t after_fields(std::string_view text, size_t at, int fields) {
  for (; fields > 0 && at < text.size() && text[at] != '\n'; --fields) at = field_end(text, at);
  return at;
}

// Moves `at` over blanks, line ends and prefixes. False if no text follows soon.
bool skip_gap(std::string_view text, size_t& at, int prefix_fields) {
  for (int lines = 0; at < text.size() && lines <= kMostEmptyLines;) {
    if (text[at] == '\n') {
      at = after_fields(text, at + 1, prefix_fields);
      ++lines;
    } else if (is_blank(text[at])) {
      ++at;
    } else {
      return true;
    }
  }
  return false;
}

std::optional<size_t> wrapped_phrase_end(std::string_view text, size_t at, std::string_view phrase,
                                         int prefix_fields) {
  for (const char c : phrase) {
    if (!skip_gap(text, at, prefix_fields) || text[at++] != c) return std::nullopt;
  }
  return at;
}

// The length of the line that starts the text if tqdm drew all of it, or else 0.
size_t bar_length(std::string_view text) {
  const std::string_view start = text.substr(0, kLongestBar);
  const std::string_view line = start.substr(0, start.find('\n'));
  const size_t bar = line.find("%|");
  if (bar == kNowhere || !(line.ends_with(']') || line.ends_with("] "))) return 0;
  const std::string_view label = line.substr(0, bar);
  const bool has_figure = label.find("ib ") != kNowhere || label.find("alloc") != kNowhere;
  return has_figure ? 0 : line.size();
}

// "0-0-0" for any date, "[a0]" for any rank.
std::string field_shape(std::string_view field) {
  std::string shape;
  for (const char c : field) {
    const char kind = is_digit(c) ? '0' : is_letter(c) ? 'a' : c;
    if (!is_blank(c) && !shape.ends_with(kind)) shape += kind;
  }
  return shape;
}

}  // namespace

std::string cleaned(std::string_view pasted) {
  std::string text;
  text.reserve(pasted.size());
  while (!pasted.empty()) {
    const char c = pasted.front();
    const bool may_be_markup =
        c == '\x1b' || c == '\\' || c == '[' || c == '#' || c == '^' || c == '<' || c == '&';
    if (const auto blank = may_be_markup ? take_markup(pasted) : std::nullopt) {
      for (const char one : *blank) append_plain(text, one);
    } else {
      append_plain(text, c);
      pasted.remove_prefix(1);
    }
  }
  return text;
}

std::optional<size_t> phrase_end(std::string_view text, size_t at, std::string_view phrase) {
  for (; at < text.size() && text[at] != '\n' && !phrase.empty(); ++at) {
    if (text[at] == phrase.front()) {
      phrase.remove_prefix(1);
    } else if (!is_blank(text[at])) {
      return std::nullopt;
    }
  }
  if (phrase.empty()) return at;
  if (at == text.size()) return std::nullopt;
  ++at;
  for (int fields = 0; fields <= kMostPrefixFields; ++fields) {
    if (const auto end = wrapped_phrase_end(text, at, phrase, fields)) return end;
    const size_t next = field_end(text, at);
    if (next == at) break;
    at = next;
  }
  return std::nullopt;
}

bool has_phrase(std::string_view text, std::string_view phrase) {
  for (size_t at = text.find(phrase[0]); at != kNowhere; at = text.find(phrase[0], at + 1)) {
    if (phrase_end(text, at, phrase)) return true;
  }
  return false;
}

std::string unwrapped(std::string_view text, int prefix_fields, size_t most) {
  std::string joined;
  for (size_t at = 0; at < text.size() && joined.size() < most;) {
    const char c = text[at++];
    if (c == '\n') {
      const size_t bar = bar_length(text.substr(at));
      at = bar > 0 ? at + bar : after_fields(text, at, prefix_fields);
    } else if (!is_blank(c)) {
      joined += c;
    }
  }
  return joined;
}

int fields_alike(std::string_view text, size_t at) {
  constexpr size_t kFarthest = 4096;
  const size_t from = at - std::min(at, kFarthest);
  text = text.substr(from, 2 * kFarthest);
  size_t upper = text.rfind('\n', at - from) + 1;  // 0 on the first line
  size_t lower = text.find('\n', at - from) + 1;   // 0 on the last
  int fields = 0;
  for (; lower > 0 && fields < kMostPrefixFields; ++fields) {
    const size_t upper_end = field_end(text, upper);
    const size_t lower_end = field_end(text, lower);
    const std::string shape = field_shape(text.substr(upper, upper_end - upper));
    if (shape.empty() || shape != field_shape(text.substr(lower, lower_end - lower))) break;
    upper = upper_end;
    lower = lower_end;
  }
  return fields;
}

}  // namespace vramcast::diagnosis
