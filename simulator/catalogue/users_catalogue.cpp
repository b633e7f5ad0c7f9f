#include "simulator/catalogue/users_catalogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/input_error.h"
#include "base/text.h"
#include "base/typed_file.h"
#include "simulator/catalogue/gpu_entries.h"

namespace vramcast {
namespace {

constexpr Bytes kLargestCatalogue = mebibytes(1);
constexpr size_t kLongestText = 100;

struct Field {
  enum class Type { kText, kTexts, kWhole, kReal };
  std::string_view key;
  Type type;
  bool is_required = false;
  double least = 0, most = 0;
};

// The bounds catch a figure in the wrong unit, and keep all arithmetic in range.
constexpr std::array<Field, 18> kFields = {{
    {"id", Field::Type::kText, true},
    {"like", Field::Type::kText},
    {"name", Field::Type::kText},
    {"aliases", Field::Type::kTexts},
    {"capacity_bytes", Field::Type::kWhole, true, 1 << 26, 1e14},
    {"lowest_capacity_bytes", Field::Type::kWhole, false, 1 << 26, 1e14},
    {"context_mib", Field::Type::kWhole, false, 0, 65'536},
    {"compute_capability", Field::Type::kWhole, true, 30, 999},
    {"multiprocessors", Field::Type::kWhole, true, 1, 4096},
    {"l2_bytes", Field::Type::kWhole, true, 1 << 16, 2e9},
    {"memory_bus_bits", Field::Type::kWhole, true, 32, 65'536},
    {"bandwidth_gbs", Field::Type::kReal, true, 1, 1e5},
    {"fp32_tflops", Field::Type::kReal, true, 0.1, 1e4},
    {"tf32_tflops", Field::Type::kReal, false, 0, 1e5},
    {"fp16_tflops", Field::Type::kReal, false, 0, 1e5},
    {"watts", Field::Type::kReal, false, 1, 1e4},
    {"host_link_gbs", Field::Type::kReal, false, 0.1, 1e5},
    {"peer_link_gbs", Field::Type::kReal, false, 0.1, 1e5},
}};

bool is_name(const toml::node& node) {
  const std::string text = node.value_or(std::string());
  return text.size() <= kLongestText && !essence(text).empty() && printable(text) == text &&
         text.find(',') == std::string::npos && essence(text) != "all";
}

// What the value should have been, or nothing if it is that.
std::optional<std::string> expected_of(const Field& field, const toml::node& value) {
  const std::string name = fmt::format("in quotes, of up to {} bytes, with no comma", kLongestText);
  if (field.type == Field::Type::kText) {
    return is_name(value) ? std::nullopt : std::optional("a name " + name);
  }
  if (field.type == Field::Type::kTexts) {
    const toml::array* list = value.as_array();
    const bool is_valid = list != nullptr && std::all_of(list->begin(), list->end(), is_name);
    return is_valid ? std::nullopt : std::optional("a list of names " + name);
  }
  const bool is_whole = field.type == Field::Type::kWhole;
  const double number = value.is_number() ? value.value_or(-1.0) : -1;
  if (number >= field.least && number <= field.most &&
      (!is_whole || std::floor(number) == number)) {
    return std::nullopt;
  }
  return fmt::format("a {}number from {} to {}{}", is_whole ? "whole " : "", field.least,
                     field.most, field.key == "compute_capability" ? ", such as 86 for 8.6" : "");
}

std::vector<std::string> names_of(const toml::table& entry) {
  std::vector<std::string> names;
  for (const char* key : {"id", "name"}) {
    if (entry.contains(key)) names.push_back(essence(entry[key].value_or("")));
  }
  if (const toml::array* aliases = entry["aliases"].as_array()) {
    for (const toml::node& alias : *aliases) names.push_back(essence(alias.value_or("")));
  }
  return names;
}

class UsersCatalogue {
 public:
  explicit UsersCatalogue(const std::filesystem::path& path) : path_(path.string()) {
    toml::table file;
    try {
      file = toml::parse(read_toml_text(path, kLargestCatalogue));
    } catch (const toml::parse_error& error) {
      throw InputError("{}:{}: {}", path_, error.source().begin.line, error.description());
    }
    for (const auto& [key, value] : file) {
      if (key != "gpu" || !value.is_array_of_tables()) {
        refuse(value,
               fmt::format("'{}' is out of place; each card begins with [[gpu]]", key.str()));
      }
      for (const toml::node& entry : *value.as_array()) add(*entry.as_table());
    }
  }

  [[nodiscard]] std::vector<Gpu> gpus() const {
    std::vector<Gpu> all;
    for (const toml::table& entry : entries_) {
      Gpu& gpu = all.emplace_back(read_gpu(entry));
      gpu.is_users = changed_.contains(all.size() - 1);
    }
    return all;
  }

 private:
  [[noreturn]] void refuse(const toml::node& where, std::string_view fault) const {
    throw InputError("{}:{}: {}", path_, where.source().begin.line, fault);
  }

  void check_field(std::string_view key, const toml::node& value) const {
    const std::string_view start = key.substr(0, kLongestText);
    const Field& nearest = *std::ranges::min_element(kFields, {}, [&](const Field& field) {
      return std::pair(!field.key.starts_with(start), edit_distance(start, field.key));
    });
    if (nearest.key != key) {
      refuse(value, fmt::format("unknown key '{}'; the nearest is '{}'", start, nearest.key));
    }
    if (const auto expected = expected_of(nearest, value)) {
      refuse(value, fmt::format("'{}' must be {}", key, *expected));
    }
  }

  // The number of entries if there is none.
  [[nodiscard]] size_t index_of(const std::string& name) const {
    const auto known = names_.find(name);
    return known == names_.end() ? entries_.size() : known->second;
  }

  void check_whole(const toml::table& whole, const toml::table& written) const {
    for (const Field& field : kFields) {
      if (!field.is_required || whole.contains(field.key)) continue;
      refuse(written, fmt::format("this card lacks '{}'; a new card needs that, or `like` with "
                                  "the name of one that `vramcast gpus` lists",
                                  field.key));
    }
    const std::string capability = std::to_string(whole["compute_capability"].value_or(0));
    if (!built_in_catalogue()["architecture"][capability]) {
      refuse(written, fmt::format("'compute_capability' {} is not known; take the nearest that "
                                  "`vramcast gpus` lists",
                                  capability));
    }
    if (whole["lowest_capacity_bytes"].value_or(0.0) > whole["capacity_bytes"].value_or(0.0)) {
      refuse(written, "'lowest_capacity_bytes' is above 'capacity_bytes'");
    }
  }

  void add(const toml::table& entry) {
    for (const auto& [key, value] : entry) check_field(key.str(), value);
    const size_t own = index_of(essence(entry["id"].value_or("")));
    const size_t base =
        entry.contains("like") ? index_of(essence(entry["like"].value_or(""))) : own;
    if (entry.contains("like") && base == entries_.size()) {
      refuse(*entry.get("like"), "'like' names no card that is built in or stands above");
    }
    toml::table whole = base < entries_.size() ? overlaid(entries_[base], entry) : entry;
    check_whole(whole, entry);
    if (!changed_.insert(own).second) refuse(entry, "this 'id' is of a card that stands above");
    // Traces name a card by its id, so another spelling does not rename it.
    if (own < entries_.size()) whole.insert_or_assign("id", entries_[own]["id"].value_or(""));
    for (const std::string& name : names_of(whole)) {
      if (names_.try_emplace(name, own).first->second == own) continue;
      refuse(entry, fmt::format("a name of this card already stands for {}",
                                entries_[names_[name]]["id"].value_or("")));
    }
    entries_.resize(std::max(entries_.size(), own + 1));
    entries_[own] = std::move(whole);
  }

  static std::map<std::string, size_t> built_in_names() {
    std::map<std::string, size_t> names;
    for (size_t i = 0; i < built_in_entries().size(); ++i) {
      for (const std::string& name : names_of(built_in_entries()[i])) names.emplace(name, i);
    }
    return names;
  }

  std::string path_;
  std::vector<toml::table> entries_ = built_in_entries();
  std::map<std::string, size_t> names_ = built_in_names();
  std::set<size_t> changed_;
};

}  // namespace

std::vector<Gpu> catalogue_with(const std::filesystem::path& path) {
  return UsersCatalogue(path).gpus();
}

}  // namespace vramcast
