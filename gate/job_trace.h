#pragma once

#include <stdexcept>

#include "gate/suite.h"

namespace vramcast::gate {

// A job gave no trace to judge. The message is a reason: "id: text".
struct JobFault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs the job's program, or opens its file, and writes a trace to `output` whose source files are
// named alike in every checkout. It must be called with no other thread running. `servers` is as
// in TraceRequest. Throws JobFault and InputError.
void make_job_trace(const Source& source, const std::filesystem::path& suite_folder,
                    const std::filesystem::path& output,
                    const std::optional<std::filesystem::path>& servers);

std::string host_memory_fault(Bytes limit);

// A file's name for a job's, which may hold anything. Different names stay different.
std::string kept_name(std::string_view name, std::string_view extension);

}  // namespace vramcast::gate
