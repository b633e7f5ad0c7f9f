#include "tracer/layer/shortcut/read_log.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace vramcast::layer {
namespace {

constexpr std::string_view kLogVariable = "VRAMCAST_READ_LOG";
// The virtual device reads it to answer any question, and may keep what it has read.
constexpr std::string_view kCardVariable = "VRAMCAST_CARD";

int log_file = -1;

// Not through the C library's own, since dlsym() allocates, and allocators read variables.
char* value_of(std::string_view name) {
  for (char** one = environ; one != nullptr && *one != nullptr && !name.empty(); ++one) {
    if (std::strncmp(*one, name.data(), name.size()) == 0 && (*one)[name.size()] == '=') {
      return *one + name.size() + 1;
    }
  }
  return nullptr;
}

// A record that is cut short matches nothing later, which only costs a fresh start.
[[gnu::noinline]] void append(int file, Read kind, std::string_view name, const char* value) {
  const int before = errno;
  std::array<char, 16384> record = {static_cast<char>(kind)};
  size_t size = 1;
  const auto add = [&](std::string_view text) {
    const size_t fitting = std::min(text.size(), record.size() - 1 - size);
    std::copy_n(text.begin(), fitting, &record[size]);
    size += fitting;
  };
  add(name);
  if (value != nullptr) add("="), add(value);
  [[maybe_unused]] const ssize_t written = ::write(file, record.data(), size + 1);
  errno = before;
}

void log_card() {
  const char* path = value_of(kLogVariable);
  const int file = path == nullptr ? -1 : ::open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return;
  append(file, Read::kCard, {}, nullptr);
  ::close(file);
}

}  // namespace

void log_read(Read kind, std::string_view name, const char* value) {
  if (log_file >= 0) append(log_file, kind, name, value);
}

extern "C" {

// A descriptor of the file that kLogVariable names, or -1 to stop.
void vramcast_layer_log_reads(int file) { log_file = file; }

char* getenv(const char* name) noexcept {
  char* value = value_of(name);
  name == kCardVariable ? log_card() : log_read(Read::kVariable, name, value);
  return value;
}

int setenv(const char* name, const char* value, int replaces) noexcept {
  static const auto kNext = reinterpret_cast<decltype(&::setenv)>(::dlsym(RTLD_NEXT, "setenv"));
  if (replaces == 0 && log_file >= 0) log_read(Read::kVariable, name, value_of(name));
  const int result = kNext(name, value, replaces);
  if (result == 0 && log_file >= 0) log_read(Read::kWrite, name, value_of(name));
  return result;
}

int unsetenv(const char* name) noexcept {
  static const auto kNext = reinterpret_cast<decltype(&::unsetenv)>(::dlsym(RTLD_NEXT, "unsetenv"));
  const int result = kNext(name);
  if (result == 0) log_read(Read::kWrite, name);
  return result;
}

}  // extern "C"

}  // namespace vramcast::layer
