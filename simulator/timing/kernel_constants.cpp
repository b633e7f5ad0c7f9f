#include "simulator/timing/kernel_constants.h"

#include <toml++/toml.h>

#include "simulator/timing/fitted_toml.h"

namespace vramcast {

KernelConstants parse_kernel_constants(std::string_view toml) {
  using Table = toml::node_view<const toml::node>;
  const toml::table file = toml::parse(toml);
  const auto read = [](Table table, const char* key) { return table[key].value<double>().value(); };
  const auto product = [&](Table table) {
    return KernelConstants::Product{read(table, "slowdown"), read(table, "feed"),
                                    read(table, "epilogue"), read(table, "start"),
                                    read(table, "passes")};
  };
  const Table card = file["card"];
  const Table host = file["host"];
  KernelConstants constants = {.shortest_kernel = read(card, "shortest_kernel_us") / 1e6,
                               .last_wave = read(card, "last_wave"),
                               .cache = read(card, "cache"),
                               .overlap = read(card, "overlap"),
                               .unaligned = read(card, "unaligned"),
                               .shortcut = read(card, "shortcut"),
                               .skipped_outputs = read(card, "skipped_outputs"),
                               .layout_passes = read(card, "layout_passes"),
                               .old_lanes = read(card, "old_lanes"),
                               .shared_lanes = read(card, "shared_lanes"),
                               .power_knee = read(card, "power_knee"),
                               .power_exponent = read(card, "power_exponent"),
                               .launch = read(host, "launch_us") / 1e6,
                               .operator_call = read(host, "operator_us") / 1e6,
                               .kernel_gap = read(host, "kernel_gap_us") / 1e6};
  for (size_t i = 0; i < ProductWork::kNames.size(); ++i) {
    constants.plain.at(i) = product(file["plain"][ProductWork::kNames.at(i)]);
    constants.tensor.at(i) = product(file["tensor"][ProductWork::kNames.at(i)]);
  }
  for (size_t i = 0; i < StreamingWork::kNames.size(); ++i) {
    const Table table = file["streaming"][StreamingWork::kNames.at(i)];
    // Only some kinds work in stretches, or in a number of blocks that their operands set.
    constants.streaming.at(i) = {read(table, "passes"), read(table, "cycles"),
                                 table["run"].value_or(0.0), table["blocks"].value_or(0.0)};
  }
  return constants;
}

const KernelConstants& kernel_constants() {
  static const KernelConstants constants = parse_kernel_constants(kFittedToml);
  return constants;
}

}  // namespace vramcast
