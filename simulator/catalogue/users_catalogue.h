#pragma once

#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {

// The built-in cards as the file changes them, then those that it adds. Throws InputError, naming
// the line and the key, for any fault.
std::vector<Gpu> catalogue_with(const std::filesystem::path& path);

}  // namespace vramcast
