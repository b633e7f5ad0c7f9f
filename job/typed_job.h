#pragma once

// From options as a person typed them, on a command line or in a suite, to jobs. Each function
// throws InputError, naming the flag.

#include <map>
#include <string>
#include <vector>

#include "job/options.h"

namespace vramcast {

// Each use of each option, by its name. A switch's is "true" or "false".
using TypedOptions = std::map<std::string, std::vector<std::string>, std::less<>>;

// Only what is wrong with those values themselves is refused.
void read_option(const JobOption& option, const std::vector<std::string>& uses, Job& job);

Job read_job(const TypedOptions& typed, Recipe recipe = {});

// One for each combination, where options that can be swept have lists.
std::vector<Job> read_jobs(const TypedOptions& typed, Recipe recipe = {});

}  // namespace vramcast
