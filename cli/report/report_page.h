#pragma once

#include "base/output_file.h"
#include "cli/json_output.h"

namespace vramcast::cli {

extern const OutputKind kReportOutput;

// The files in page/ as one, around the data. Control characters in its strings are spelled out, as
// they are in the terminal.
std::string report_page(Json data);

}  // namespace vramcast::cli
