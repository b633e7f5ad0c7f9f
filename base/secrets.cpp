#include "base/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/secret_names.h"
#include "base/text.h"

namespace vramcast {
namespace {

// Views into the text that was searched. They may overlap.
using Found = std::vector<std::string_view>;

constexpr size_t kAbsent = std::string_view::npos;
constexpr size_t kShortestDistinct = 8;
constexpr size_t kShortestRandom = 16;
constexpr size_t kLongestSecret = 8192;  // looking no further keeps the search linear

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

// Of the letters, digits and `others` that the text starts with.
size_t run_length(std::string_view text, std::string_view others) {
  const auto belongs = [&](char c) { return is_alphanumeric(c) || others.find(c) != kAbsent; };
  return static_cast<size_t>(std::ranges::find_if_not(text, belongs) - text.begin());
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view up_to_any(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_first_of(characters));
}

bool has_random_part(std::string_view text) {
  size_t length = 0;
  return std::ranges::any_of(text, [&](char c) {
    length = is_alphanumeric(c) ? length + 1 : 0;
    return length >= kShortestRandom;
  });
}

void find_by_shape(std::string_view text, Found& found) {
  // Those with a slash begin the paths of Slack's, Discord's and Telegram's hooks.
  constexpr std::array<std::string_view, 21> kStarts = {
      "hf_",    "api_org_", "ghp_", "gho_",      "ghs_",        "ghu_",       "github_pat_",
      "glpat-", "sk-",      "xox",  "AKIA",      "ASIA",        "AIza",       "ya29.",
      "eyJ",    "dapi",     "ul_",  "wandb_v1_", "/services/T", "/webhooks/", "/bot"};
  for (const std::string_view start : kStarts) {
    const bool is_path = start[0] == '/';
    for (size_t at = 0; (at = text.find(start, at)) != kAbsent;) {
      const bool starts_word = is_path || at == 0 || !is_alphanumeric(text[at - 1]);
      const std::string_view rest = text.substr(at + start.size());
      const size_t length = starts_word ? run_length(rest, is_path ? "_-/:" : "_-.") : 0;
      const std::string_view tail = rest.substr(0, length);
      // A long name, such as hf_distilbertclassifier or /bottleneck/..., is in lower case alone.
      const bool is_mixed = std::ranges::any_of(tail, [](char c) { return c >= '0' && c <= 'Z'; });
      const bool is_hook = start != "/bot" || tail.find(':') != kAbsent;
      if (has_random_part(tail) && (is_mixed || tail.size() >= 2 * kShortestRandom) && is_hook) {
        found.push_back(is_path ? tail : text.substr(at, start.size() + length));
      }
      at += start.size() + length;
    }
  }
}

// `url` is what follows "://".
std::string_view password_in(std::string_view url) {
  const std::string_view authority = up_to_any(url, "/");
  const size_t colon = authority.find(':');
  size_t at = authority.rfind('@');
  if (at != kAbsent && colon > at) {  // a token may stand in for the user
    return has_random_part(url.substr(0, at)) ? url.substr(0, at) : "";
  }
  if (colon == kAbsent) return "";
  // What follows the colon is a port, or else a password with a slash in it.
  const bool is_port = without_leading(authority.substr(colon + 1), "0123456789").empty();
  if (at == kAbsent && !is_port) at = url.find('@');
  return at == kAbsent ? "" : url.substr(colon + 1, at - colon - 1);
}

void find_in_urls(std::string_view text, Found& found) {
  for (size_t at = 0; (at = text.find("://", at)) != kAbsent;) {
    at += 3;
    const std::string_view url = up_to_any(text.substr(at, kLongestSecret), " \t\n\"");
    if (const std::string_view password = password_in(url); !password.empty()) {
      found.push_back(password);
    }
  }
}

// Not a switch's value, nor a variable or placeholder that stands for a secret.
bool can_be_secret(std::string_view value) {
  const bool is_variable =
      value.starts_with("$(") || value.starts_with("${") ||
      (value.starts_with('$') && without_leading(value, "$_ABCDEFGHIJKLMNOPQRSTUVWXYZ").empty());
  const bool is_vocabulary = value.starts_with('<') && value.ends_with('>');
  const std::string lower = lower_case(value);
  return !value.empty() && !is_variable && !is_vocabulary && lower != "true" && lower != "false" &&
         lower != "none" && lower != "null";
}

bool is_flag(std::string_view word) {
  return word.starts_with("--") || (word.size() == 2 && word[0] == '-');
}

// The part of `value` that is secret, given that it is the word after `name`.
std::string_view secret_after(std::string_view name, std::string_view value) {
  if (is_flag(value) || run_length(name, "_.-") < name.size()) return "";
  if (name == "-u" || name == "--user") {  // curl's user:password
    const size_t colon = value.find(':');
    return colon == kAbsent ? "" : value.substr(colon + 1);
  }
  // Without dashes, as in WANDB.KEY X. A plain word, such as "token", may be anything's value.
  const bool is_name = name.find_first_of("_.-") != kAbsent;
  const bool leads = name == "login" || name == "Bearer" || (is_name && names_a_secret(name));
  return leads ? value : "";
}

// The value that the text starts with, without its quotes.
std::string_view value_at(std::string_view text, std::string_view ends) {
  const size_t escapes = text.size() - without_leading(text, "\\").size();
  if (escapes < text.size() && (text[escapes] == '"' || text[escapes] == '\'')) {
    const std::string_view quote = text.substr(0, escapes + 1);
    text.remove_prefix(quote.size());
    size_t end = text.find(quote);
    while (end != kAbsent && end > 0 && text[end - 1] == '\\') end = text.find(quote, end + 1);
    return text.substr(0, end);
  }
  size_t end = 0;
  while (end < text.size() && ends.find(text[end]) == kAbsent) end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end);
}

// The secret that `rest` gives to the name before it, in a script, in JSON or in a URL's query.
std::string_view secret_given_to(std::string_view name, std::string_view rest) {
  constexpr std::string_view kWordEnds = " \t\n;&|'\")";
  const std::string_view next = without_leading(rest, "\\\"' \t\n");
  const bool is_field = next.starts_with(':');
  if (is_field || next.starts_with('=')) {
    if (!names_a_secret(name)) return "";
    std::string_view given = next.substr(1);
    // In a script, "NAME= word" sets nothing.
    if (is_field || rest.starts_with(' ')) given = without_leading(given, " ");
    for (const std::string_view scheme : {"Bearer ", "Basic ", "Token ", "token "}) {
      if (given.starts_with(scheme)) given.remove_prefix(scheme.size());
    }
    return value_at(given, is_field ? " \t\n;&|'\"),}" : kWordEnds);
  }
  // The next word: of a script, where a line may go on after a backslash, or of a list.
  std::string_view gap = without_leading(rest, "\"'");
  if (gap.size() < rest.size()) gap = without_leading(gap, ",");
  std::string_view word = without_leading(gap, " \t");
  if (word.starts_with("\\\n")) word = without_leading(word.substr(2), " \t");
  const bool is_apart = word.size() < without_leading(rest, "\"'").size();
  return is_apart ? secret_after(name, value_at(word, kWordEnds)) : "";
}

void find_by_name(std::string_view text, Found& found) {
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view name = text.substr(at, run_length(text.substr(at), "_.-"));
    const bool is_in_path = at > 0 && text[at - 1] == '/';
    at += name.size();
    if (name.empty() || is_in_path) continue;
    const std::string_view secret = secret_given_to(name, text.substr(at, kLongestSecret));
    if (can_be_secret(secret)) found.push_back(secret);
  }
}

// A word's end is a value's end, whatever spaces and quotes it holds, unless the word is a script.
void find_whole_value(std::string_view before, std::string_view word, Found& found) {
  const bool is_script =
      before.starts_with('-') && !before.starts_with("--") && before.ends_with('c');
  const std::string_view name = word.substr(0, run_length(word, "_.-+"));
  const bool assigns = word.substr(name.size()).starts_with('=') && names_a_secret(name);
  const std::string_view secret =
      assigns && !is_script ? word.substr(name.size() + 1) : secret_after(before, word);
  if (can_be_secret(secret)) found.push_back(secret);
}

std::string with_stars(std::string_view text, Found found) {
  std::ranges::sort(found, {}, &std::string_view::data);
  std::string shown;
  size_t done = 0;
  for (const std::string_view secret : found) {
    const auto start = static_cast<size_t>(secret.data() - text.data());
    if (start > done || shown.empty()) shown.append(text.substr(done, start - done)).append("***");
    done = std::max(done, start + secret.size());
  }
  return shown.append(text.substr(done));
}

// A short one counts only as a word of its own.
void find_value(std::string_view text, std::string_view value, Found& found) {
  for (size_t at = 0; (at = text.find(value, at)) != kAbsent; at += value.size()) {
    const size_t end = at + value.size();
    const bool stands_alone = (at == 0 || !is_alphanumeric(text[at - 1])) &&
                              (end == text.size() || !is_alphanumeric(text[end]));
    if (stands_alone || value.size() >= kShortestDistinct) {
      found.push_back(text.substr(at, value.size()));
    }
  }
}

}  // namespace

Secrets::Secrets(std::span<const std::string> command) {
  std::vector<Found> found(command.size());
  for (size_t i = 0; i < command.size(); ++i) {
    find_whole_value(i > 0 ? std::string_view(command[i - 1]) : "", command[i], found[i]);
    find_by_name(command[i], found[i]);
    find_in_urls(command[i], found[i]);
    find_by_shape(command[i], found[i]);
    values_.insert(values_.end(), found[i].begin(), found[i].end());
  }
  // A damaged trace can hold any number, and each is looked for in every text.
  constexpr size_t kMostValues = 256;
  values_.resize(std::min(values_.size(), kMostValues));
  for (size_t i = 0; i < command.size(); ++i) {
    for (const std::string& value : values_) {
      if (value.size() >= kShortestDistinct) find_value(command[i], value, found[i]);
    }
    shown_command_.push_back(with_stars(command[i], found[i]));
  }
}

std::string Secrets::hidden_in(std::string_view text) const {
  Found found;
  for (const std::string& value : values_) find_value(text, value, found);
  find_in_urls(text, found);
  find_by_shape(text, found);
  return with_stars(text, found);
}

bool Secrets::are_quoted_in(std::string_view text) const {
  return std::ranges::any_of(values_, [&](const std::string& value) {
    return value.size() >= kShortestDistinct && text.find(value) != kAbsent;
  });
}

}  // namespace vramcast
