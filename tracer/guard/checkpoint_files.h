#pragma once

// Which files are checkpoints. docs/your-files.md lists the same rules. Paths are absolute.

#include <filesystem>

namespace vramcast::guard {

bool has_checkpoint_name(const std::filesystem::path& path);

// By its name, its folder or its first bytes; or because it goes with one beside it, as a model's
// configuration does.
bool is_checkpoint(const std::filesystem::path& path);

bool is_beside_checkpoint(const std::filesystem::path& path);

// Downloads, compiled kernels and the system's own files, none of which are guarded.
bool is_exempt(const std::filesystem::path& path);

}  // namespace vramcast::guard
