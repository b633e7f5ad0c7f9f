#pragma once

#include <functional>

#include "analyzer/advice/advice.h"

namespace vramcast::gate {

// The best few options that keep the batch size and the card, and that `passes` accepts. They are
// looked for on a card that has less by each of `held_back`, until one keeps the results too, and
// are then replayed on the job's own. There is no deadline, so every machine finds the same.
std::vector<Option> find_remedies(Engine& engine, const Job& job, std::span<const Bytes> held_back,
                                  const std::function<bool(const Prediction&)>& passes);

}  // namespace vramcast::gate
