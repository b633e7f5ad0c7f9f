#include "simulator/catalogue/gpu_entries.h"

#include <algorithm>
#include <array>
#include <climits>
#include <clocale>
#include <cmath>
#include <cwchar>
#include <cwctype>
#include <iterator>

#include "simulator/catalogue/gpus_toml.h"

namespace vramcast {
namespace {

using TomlNode = toml::node_view<const toml::node>;

constexpr double kGiga = 1e9;
constexpr double kTera = 1e12;

std::int64_t integer(TomlNode node) { return node.value<std::int64_t>().value(); }
double real(TomlNode node) { return node.value_or(0.0); }

TomlNode architecture_of(std::int64_t compute_capability) {
  return built_in_catalogue()["architecture"][std::to_string(compute_capability)];
}

Card read_card(const toml::table& entry) {
  Card card;
  card.name = entry["name"].value_or(entry["id"].value_or(std::string()));
  card.capacity_bytes = integer(entry["capacity_bytes"]);
  card.compute_capability = integer(entry["compute_capability"]);
  card.multiprocessors = integer(entry["multiprocessors"]);
  card.l2_bytes = integer(entry["l2_bytes"]);
  card.memory_bus_bits = integer(entry["memory_bus_bits"]);

  const TomlNode architecture = architecture_of(card.compute_capability);
  card.threads_per_multiprocessor = integer(architecture["threads"]);
  card.blocks_per_multiprocessor = integer(architecture["blocks"]);
  card.shared_bytes_per_multiprocessor = integer(architecture["shared_kib"]) * 1024;
  card.shared_bytes_per_block = integer(architecture["block_shared_kib"]) * 1024;

  // A lane does a multiplication and an addition each cycle; memory moves data twice a cycle.
  const auto lanes =
      static_cast<double>(card.multiprocessors * integer(architecture["fp32_lanes"]));
  card.clock_khz = std::llround(real(entry["fp32_tflops"]) * 1e9 / (2 * lanes));
  const double bus_bytes = static_cast<double>(card.memory_bus_bits) / 8;
  card.memory_clock_khz = std::llround(real(entry["bandwidth_gbs"]) * 1e6 / (2 * bus_bytes));
  return card;
}

Bytes context_on_line(const char* table, const Card& card) {
  const TomlNode line = built_in_catalogue()[table];
  const std::int64_t threads = card.multiprocessors * card.threads_per_multiprocessor;
  return (mebibytes(integer(line["base_mib"])) + Bytes(threads * integer(line["bytes_per_thread"])))
      .rounded_up(mebibytes(1));
}

double watts_for_each_tflop(const toml::table& entry) {
  return real(entry["watts"]) / real(entry["fp32_tflops"]);
}

// Of the flagships whose architecture is nearest, the one that has the most power to work with.
const toml::table& flagship_near(std::int64_t compute_capability) {
  static const std::vector<toml::table> flagships = [] {
    std::vector<toml::table> named;
    for (const toml::node& id : *built_in_catalogue()["flagships"].as_array()) {
      std::ranges::copy_if(built_in_entries(), std::back_inserter(named), [&](const auto& entry) {
        return id.value<std::string_view>() == entry["id"].value_or(std::string_view());
      });
    }
    return named;
  }();
  return *std::ranges::min_element(flagships, {}, [&](const toml::table& entry) {
    return std::pair(std::abs(integer(entry["compute_capability"]) - compute_capability),
                     -watts_for_each_tflop(entry));
  });
}

// What a card does not tell of itself is taken to be in the proportions of its flagship.
Rates rates_of(const Card& card) {
  const toml::table& like = flagship_near(card.compute_capability);
  const TomlNode architecture = architecture_of(integer(like["compute_capability"]));
  const double cycles =
      static_cast<double>(card.multiprocessors) * static_cast<double>(card.clock_khz) * 1e3;
  const double fp32 = 2 * cycles * real(architecture["fp32_lanes"]);
  return {.fp64 = 2 * cycles * real(architecture["fp64_lanes"]),
          .fp32 = fp32,
          .tf32 = fp32 * real(like["tf32_tflops"]) / real(like["fp32_tflops"]),
          .fp16 = fp32 * real(like["fp16_tflops"]) / real(like["fp32_tflops"]),
          .memory = 2e3 * static_cast<double>(card.memory_clock_khz) *
                    static_cast<double>(card.memory_bus_bits) / 8,
          .host_link = real(like["host_link_gbs"]) * kGiga,
          .peer_link = real(like["host_link_gbs"]) * kGiga,
          .power = 1};
}

void read_rates(const toml::table& entry, Rates& rates) {
  const auto read = [&](const char* key, double unit, double& rate) {
    if (entry.contains(key)) rate = real(entry[key]) * unit;
  };
  read("tf32_tflops", kTera, rates.tf32);
  read("fp16_tflops", kTera, rates.fp16);
  read("host_link_gbs", kGiga, rates.host_link);
  rates.peer_link = rates.host_link;
  read("peer_link_gbs", kGiga, rates.peer_link);
  if (!entry.contains("watts")) return;
  const toml::table& flagship = flagship_near(integer(entry["compute_capability"]));
  rates.power = std::min(watts_for_each_tflop(entry) / watts_for_each_tflop(flagship), 1.0);
}

// Those of any script, in lower case.
std::string letters_and_digits(std::string_view text) {
  static const locale_t kUnicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t usual = ::uselocale(kUnicode);
  std::string kept;
  while (!text.empty()) {
    std::mbstate_t state = {};
    wchar_t wide = 0;
    const size_t length = std::mbrtowc(&wide, text.data(), text.size(), &state);
    text.remove_prefix(length == 0 || length > text.size() ? 1 : length);
    const auto character = std::char_traits<wchar_t>::to_int_type(wide);
    if (std::iswalnum(character) == 0) continue;
    std::array<char, MB_LEN_MAX> bytes = {};
    const auto lower = static_cast<wchar_t>(std::towlower(character));
    kept.append(bytes.data(), std::wcrtomb(bytes.data(), lower, &state));
  }
  ::uselocale(usual);
  return kept;
}

}  // namespace

const toml::table& built_in_catalogue() {
  static const toml::table file = toml::parse(kGpusToml);
  return file;
}

const std::vector<toml::table>& built_in_entries() {
  static const std::vector<toml::table> all = [] {
    std::vector<toml::table> entries;
    for (const toml::node& node : *built_in_catalogue()["gpu"].as_array()) {
      const toml::table& entry = *node.as_table();
      const auto base = std::ranges::find_if(entries, [&](const toml::table& earlier) {
        return earlier["id"].value<std::string>() == entry["like"].value<std::string>();
      });
      entries.push_back(base == entries.end() ? entry : overlaid(*base, entry));
    }
    return entries;
  }();
  return all;
}

toml::table overlaid(const toml::table& base, const toml::table& entry) {
  toml::table whole = base;
  if (entry.contains("like")) {
    whole.erase("id");
    whole.erase("name");
    whole.erase("aliases");
    whole.erase("price");
  }
  if (entry.contains("capacity_bytes")) whole.erase("lowest_capacity_bytes");
  if (entry.contains("multiprocessors")) whole.erase("context_mib");
  // Unless they are stated too, these keep their proportion to it.
  for (const char* key : {"tf32_tflops", "fp16_tflops", "watts"}) {
    if (!entry.contains("fp32_tflops") || !base.contains(key)) continue;
    whole.insert_or_assign(
        key, real(base[key]) * real(entry["fp32_tflops"]) / real(base["fp32_tflops"]));
  }
  if (entry.contains("compute_capability")) {
    whole.erase("tf32_tflops");
    whole.erase("fp16_tflops");
  }
  for (const auto& [key, value] : entry) {
    value.visit([&, &name = key](const auto& field) { whole.insert_or_assign(name, field); });
  }
  return whole;
}

Gpu read_gpu(const toml::table& entry) {
  Gpu gpu = uncatalogued(read_card(entry));
  gpu.id = entry["id"].value<std::string>().value();
  if (const toml::array* aliases = entry["aliases"].as_array()) {
    for (const toml::node& alias : *aliases) gpu.aliases.push_back(*alias.value<std::string>());
  }
  gpu.context_measured = entry.contains("context_mib");
  if (gpu.context_measured) gpu.context = mebibytes(integer(entry["context_mib"]));
  gpu.bare_context = std::min(gpu.bare_context, gpu.context);
  const Bytes lowest(entry["lowest_capacity_bytes"].value_or(gpu.card.capacity_bytes));
  gpu.error += gpu.capacity() - lowest;
  read_rates(entry, gpu.rates);
  gpu.price = entry["price"].value<double>();
  return gpu;
}

Gpu uncatalogued(const Card& card) {
  return {.id = card.name,
          .card = card,
          .context = context_on_line("context", card),
          .bare_context = context_on_line("bare_context", card),
          .error = mebibytes(integer(built_in_catalogue()["context"]["error_mib"])),
          .rates = rates_of(card)};
}

std::string essence(std::string_view name) {
  std::string letters = letters_and_digits(name);
  for (const std::string_view word : {"nvidia", "geforce", "tesla", "rtx", "gtx", "generation"}) {
    if (const size_t at = letters.find(word); at != std::string::npos)
      letters.erase(at, word.size());
  }
  if (letters.ends_with("gib")) letters.replace(letters.size() - 2, 2, "b");
  return letters.ends_with('g') ? letters + "b" : letters;
}

}  // namespace vramcast
