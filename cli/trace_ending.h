#pragma once

#include <filesystem>

#include "proto/trace_reader.h"

namespace vramcast::cli {

// The last words of `trace run`, on standard error: the guesses that matter, the verdict on the
// traced card, and if that is `oom`, where and what to try.
void say_verdict(const std::filesystem::path& path, LoadedTrace trace);

}  // namespace vramcast::cli
