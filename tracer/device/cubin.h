#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace vramcast::device {

// For each kernel of a compiled image, the positions of its parameters that are as wide as a
// pointer. A kernel that takes a larger structure is left out, as is all of an image that is not
// a cubin.
using PointerParameters = std::map<std::string, std::vector<std::uint16_t>>;
PointerParameters pointer_parameters(const void* image);

}  // namespace vramcast::device
