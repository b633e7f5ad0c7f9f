#pragma once

#include <map>

#include "program/passes.h"

namespace vramcast {

// What the pass before `pass` left alive and `pass` frees, such as the last batch and loss, with
// what `pass` leaves in its place. To make `pass` again, bind each first to where its second is.
std::map<StorageId, StorageId> successors(const Program& program, const Pass& before,
                                          const Pass& pass);

}  // namespace vramcast
