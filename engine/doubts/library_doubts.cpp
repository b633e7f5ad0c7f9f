#include "engine/doubts/library_doubts.h"

#include <fmt/core.h>

namespace vramcast {

void add_library_doubts(const pb::Libraries& libraries, std::vector<Doubt>& list) {
  for (const std::string& what : libraries.stand_ins()) {
    list.push_back({DoubtId::kStandIn, what, ErrorBound::moves_nothing()});
  }
  if (!libraries.made_up_read().empty()) {
    list.push_back({DoubtId::kMadeUpWeights,
                    fmt::format("at {} the program read what a model with made-up weights computed "
                                "on the CPU, and may have chosen its data by that",
                                libraries.made_up_read()),
                    ErrorBound::unknown(), /*is_warning=*/true});
  }
  if (libraries.managed_bytes() > 0) {
    list.push_back({DoubtId::kManaged,
                    fmt::format("{} of managed memory is not counted: the driver moves it to the "
                                "host when the card is full, which slows each step",
                                to_string(Bytes(libraries.managed_bytes()))),
                    ErrorBound::moves_nothing(), /*is_warning=*/true});
  }
}

}  // namespace vramcast
