#pragma once

#include "program/passes.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/graphs/graph_writer.h"

namespace vramcast {

// As torch.cuda.graph around each pass. Returns whether the optimizer is in the graph too.
bool capture_whole_passes(Change& change, GraphWriter& writer, const std::vector<Pass>& passes);

// As make_graphed_callables on each trained model, in every step or in every other.
void capture_models(Change& change, GraphWriter& writer, const std::vector<Pass>& passes);

// The trace's own graphs run eagerly wherever they were replayed.
void run_graphs_eagerly(Change& change);

}  // namespace vramcast
