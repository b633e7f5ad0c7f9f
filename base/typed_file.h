#pragma once

#include <filesystem>
#include <string>

#include "base/bytes.h"
#include "base/file.h"

namespace vramcast {

// A file that a person wrote, as UTF-8 with plain line ends. Byte order marks and UTF-16, as
// Notepad and PowerShell save it, are undone. Throws InputError if it cannot be read or is past
// `limit`.
std::string read_typed_file(const std::filesystem::path& path, Bytes limit);

// What a program printed, from a file, pipe or socket, read like a typed file. But a log may be cut
// anywhere, so UTF-16 needs no byte order mark and what is broken in it is left out. Each redraw of
// a progress bar becomes a line. Throws InputError, naming `name`, past `limit`.
std::string read_log(File file, std::string_view name, Bytes limit);

}  // namespace vramcast
