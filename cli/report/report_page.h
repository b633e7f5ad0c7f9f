#pragma once

#include "base/json.h"
#include "base/output_file.h"

namespace vramcast::cli {

extern const OutputKind kReportOutput;

// The files in page/ as one, around the data. Control characters in its strings are spelled out, as
// they are in the terminal.
std::string report_page(Json data);

}  // namespace vramcast::cli
