#pragma once

namespace vramcast::uploads {

// A file in the run's folder, to which the command's processes add a line for each upload that they
// did not make: where to, a tab, and what. tracer/python/vramcast/uploads/unsent.py writes it too.
inline constexpr const char* kUnsentFile = "unsent";

}  // namespace vramcast::uploads
