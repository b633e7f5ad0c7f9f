#pragma once

// Autograd's edges. Nodes are numbered as a backward pass meets them, since their addresses differ
// from run to run, and those that store gradients have no sequence number.

#include <ATen/record_function.h>

#include "tracer/probe/operands.h"

namespace vramcast::probe {

// For a backward node that is beginning. Its edges go to `encoder`, after its arguments.
void describe_node(const at::RecordFunction& call, OperatorCall& described,
                   OperandEncoder& encoder);

// Between steps, so that each has the same numbers.
void number_nodes_anew();

}  // namespace vramcast::probe
