#include "simulator/allocator/allocator_release.h"

#include <toml++/toml.h>

#include <optional>
#include <string>

#include "base/version.h"
#include "simulator/rules_toml.h"

namespace vramcast {
namespace {

toml::node_view<const toml::node> table() {
  static const toml::table file = toml::parse(kRulesToml);
  return file["allocator"];
}

Version version_at(toml::node_view<const toml::node> entry) {
  return parse_version(entry.value<std::string>().value()).value();
}

}  // namespace

bool AllocatorRelease::knows(std::string_view key) const {
  const auto since = table()["settings"][key];
  return since && Version(major, minor) >= version_at(since);
}

AllocatorRelease allocator_release(std::string_view version) {
  const Version own = parse_version(std::string(version)).value_or(version_at(table()["newest"]));
  const auto since = [&](const char* rule) { return own >= version_at(table()["since"][rule]); };
  return {.major = own.first,
          .minor = own.second,
          .ties_by_age = since("ties_by_age"),
          .blocks_inherit_age = since("blocks_inherit_age"),
          .pools_block_flushes = !since("only_captures_block_flushes"),
          .captures_block_releases = since("captures_block_releases"),
          .lends_before_flush = since("lends_before_flush"),
          .keeps_expandable_blocks = since("keeps_expandable_blocks"),
          .takes_least_split = since("takes_least_split"),
          .fills_past_last_interval = since("fills_past_last_interval"),
          .whole_fraction_is_none = since("whole_fraction_is_none"),
          .rounds_fraction = since("rounds_fraction"),
          .reads_unified_variable = since("reads_unified_variable"),
          .resets_rounding_limit = since("resets_rounding_limit")};
}

}  // namespace vramcast
