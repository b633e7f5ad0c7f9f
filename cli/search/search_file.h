#pragma once

// The JSON of a search as a file, which `report` takes.

#include "base/json.h"
#include "base/output_file.h"

namespace vramcast::cli {

extern const OutputKind kSearchOutput;

void write_search(OutputFile& output, const Json& answer);

// Throws InputError, naming what is wrong with it.
Json read_search(const std::filesystem::path& path);

}  // namespace vramcast::cli
