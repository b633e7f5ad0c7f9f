#include "simulator/catalogue/card_kinds.h"

#include <algorithm>

#include "simulator/catalogue/gpu_entries.h"

namespace vramcast {

bool shares_host_memory(const Card& card) {
  const toml::array& capabilities = *built_in_catalogue()["share_host_memory"].as_array();
  return std::ranges::any_of(capabilities, [&](const toml::node& one) {
    return one.value<std::int64_t>() == card.compute_capability;
  });
}

bool may_be_suggested(const Gpu& gpu) {
  const auto bars_it = [&](const toml::table& entry) {
    return entry["id"].value<std::string_view>() == gpu.id && !entry["suggested"].value_or(true);
  };
  return !shares_host_memory(gpu.card) && std::ranges::none_of(built_in_entries(), bars_it);
}

}  // namespace vramcast
