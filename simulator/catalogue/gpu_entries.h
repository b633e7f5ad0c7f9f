#pragma once

// From the catalogue's TOML to cards.

#include <toml++/toml.h>

#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {

const toml::table& built_in_catalogue();

// Those of the built-in cards, with nothing left to look up in another entry.
const std::vector<toml::table>& built_in_entries();

// The fields of `entry`, and for the rest those of `base` that still hold.
toml::table overlaid(const toml::table& base, const toml::table& entry);

// The entry must be whole and valid.
Gpu read_gpu(const toml::table& entry);

// What names are compared by: "NVIDIA GeForce RTX 2080 Ti" becomes "2080ti".
std::string essence(std::string_view name);

}  // namespace vramcast
