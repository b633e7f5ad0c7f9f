#include "tracer/uploads/curl_config.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

namespace vramcast::uploads {
namespace {

constexpr size_t kLongestConfig = 64 << 20;
constexpr int kMostConfigs = 64;  // one can name another, or itself

std::string read_from(int file, size_t most) {
  std::string text;
  std::array<char, 4096> buffer = {};
  while (text.size() < most) {
    const ssize_t count = ::read(file, buffer.data(), std::min(buffer.size(), most - text.size()));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    text.append(buffer.data(), static_cast<size_t>(count));
  }
  return text;
}

// The open file that a name stands for, or -1.
int descriptor_named(std::string_view name) {
  if (name == "-" || name == "/dev/stdin") return STDIN_FILENO;
  int file = -1;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (name.starts_with(folder)) {
      std::from_chars(name.data() + folder.size(), name.data() + name.size(), file);
    }
  }
  return file;
}

std::string read_and_put_back(int file) {
  const int copy = ::memfd_create("curl-config", 0);
  if (copy < 0) return "";
  std::string text = read_from(file, std::string_view::npos);
  if (::pwrite(copy, text.data(), text.size(), 0) > 0) ::dup2(copy, file);
  ::close(copy);
  return text;
}

// What the option at `at` names with -K, if it is that one.
std::string config_named(std::span<const std::string> words, size_t at) {
  const std::string& word = words[at];
  if (word.starts_with("--config=")) return word.substr(word.find('=') + 1);
  if (word != "--config") {
    if (!word.starts_with('-') || word.starts_with("--")) return "";
    const size_t last = word.find_first_of(kCurlTakesValue);
    if (last == std::string_view::npos || word[last] != 'K') return "";
    if (last + 1 < word.size()) return word.substr(last + 1);
  }
  return at + 1 < words.size() ? words[at + 1] : "";
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string unquoted(std::string_view text) {
  if (!text.starts_with('"')) return std::string(text.substr(0, text.find_first_of(" \t\r")));
  std::string value;
  for (size_t i = 1; i < text.size() && text[i] != '"'; ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) ++i;
    value += text[i];
  }
  return value;
}

}  // namespace

std::vector<std::string> words_in_curl_config(std::string_view text) {
  std::vector<std::string> words;
  while (!(text = without_leading(text, " \t\r\n")).empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(line.size());
    if (line.starts_with('#')) continue;
    const bool has_dash = line.starts_with('-');
    const std::string_view gap = has_dash ? " \t\r" : " \t\r=:";
    const std::string_view name = line.substr(0, line.find_first_of(gap));
    words.push_back((has_dash ? "" : "--") + std::string(name));
    const std::string_view value = without_leading(line.substr(name.size()), gap);
    if (!value.empty()) words.push_back(unquoted(value));
  }
  return words;
}

std::vector<std::string> with_curl_configs(std::span<const std::string_view> arguments) {
  std::vector<std::string> words(arguments.begin(), arguments.end());
  int configs = 0;
  for (size_t i = 0; i < words.size() && configs < kMostConfigs; ++i) {
    const std::string name = config_named(words, i);
    if (name.empty()) continue;
    ++configs;
    const int file = descriptor_named(name);
    const std::vector<std::string> more = words_in_curl_config(
        file < 0 ? start_of_file(name, kLongestConfig) : read_and_put_back(file));
    words.insert(words.end(), more.begin(), more.end());
  }
  return words;
}

std::string start_of_file(const std::string& path, size_t most) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return "";
  std::string text = read_from(file, most);
  ::close(file);
  return text;
}

}  // namespace vramcast::uploads
