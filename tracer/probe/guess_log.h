#pragma once

// Records the guesses that the program gets to see.

#include <functional>
#include <vector>

#include "tracer/probe/operator_table.h"

namespace vramcast::probe {

void log_guess(const OperatorInfo& op, double value, bool decides_shape);

// Once integers have left the device we cannot follow them. But one that turns up as the length
// in one of the next operators has decided a shape.
void watch_for_lengths(const OperatorInfo& reader, const at::Tensor& host);
void check_lengths(const OperatorInfo& op, Values arguments);

// A program that goes on guessing at one line, with no step taken and no new data, is waiting for
// a value that will never come. `handler` is then called with the number of guesses.
void on_endless_guessing(std::function<void(std::int64_t)> handler);
void note_progress();

}  // namespace vramcast::probe
