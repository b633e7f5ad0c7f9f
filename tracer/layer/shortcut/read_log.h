#pragma once

// What a process reads from outside itself, for a server that must know what its imports depend on.
// The log is off in every other process. vramcast/forking/native.py turns it on, and reads it.
//
// A record is a letter, a name, "=" and a value if it has one, and a zero.

#include <string_view>

namespace vramcast::layer {

enum class Read : char {
  kPath = 'p',
  kFolder = 'f',  // the current one
  kVariable = 'v',
  kWrite = 'w',  // of a variable, which later reads depend on
  kCard = 'c',   // the virtual device has been asked something, here or in a child
};

void log_read(Read kind, std::string_view name, const char* value = nullptr);

}  // namespace vramcast::layer
