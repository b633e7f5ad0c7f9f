#pragma once

#include "job/module_tree.h"
#include "proto/trace.pb.h"

namespace vramcast {

// Its ids are those of the trace's table.
ModuleTree module_tree_of(const pb::Trace& trace);

}  // namespace vramcast
