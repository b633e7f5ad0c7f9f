#pragma once

#include <filesystem>
#include <string>

#include "base/bytes.h"

namespace vramcast {

// A file that a person wrote, as UTF-8 with plain line ends. Byte order marks and UTF-16, as
// Notepad and PowerShell save it, are undone. Throws InputError if it cannot be read or is past
// `limit`.
std::string read_typed_file(const std::filesystem::path& path, Bytes limit);

}  // namespace vramcast
