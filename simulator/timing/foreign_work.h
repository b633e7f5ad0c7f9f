#pragma once

// The work of a kernel that no operator of PyTorch's describes: Inductor's, Triton's, or an
// extension's. All that is known is its name, its grid and the storages that it is given.

#include <functional>

#include "program/program.h"
#include "simulator/timing/work.h"

namespace vramcast {

// Its time goes to arithmetic, of which the trace tells nothing.
bool multiplies_matrices(std::string_view name, const pb::Kernel::Launch& shape);

// So that the step's time hardly depends on it, whatever it does.
bool is_slight(std::string_view name, const pb::Kernel* kernel);

// `growth` is the factor by which a storage is larger than it was traced.
Work foreign_work(const Program& program, std::string_view name, const pb::Kernel::Launch& shape,
                  const std::function<double(StorageId)>& growth);

}  // namespace vramcast
