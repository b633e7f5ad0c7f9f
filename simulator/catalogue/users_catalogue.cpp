#include "simulator/catalogue/users_catalogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/input_error.h"
#include "base/text.h"
#include "base/toml_file.h"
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
constexpr std::array<Field, 19> kFields = {{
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
    {"price", Field::Type::kReal, false, kLeastPrice, kHighestPrice},
}};

void check_name(const Entry& entry) {
  const std::string text = entry.node().value_or(std::string());
  if (essence(text) == "all") entry.refuse("must be a name other than all, which means every card");
  if (text.size() <= kLongestText && !essence(text).empty() && printable(text) == text &&
      text.find(',') == std::string::npos) {
    return;
  }
  entry.refuse(
      fmt::format("must be a name in quotes, of up to {} bytes, with no comma", kLongestText));
}

void check_field(const Entry& entry) {
  const auto* field = std::ranges::find(kFields, entry.key(), &Field::key);
  if (field == kFields.end()) {
    std::array<std::string_view, kFields.size()> keys;
    std::ranges::transform(kFields, keys.begin(), &Field::key);
    entry.refuse_as_unknown(keys);
  }
  if (field->type == Field::Type::kText) return check_name(entry);
  if (field->type == Field::Type::kTexts) {
    if (!entry.node().is_array()) entry.refuse("must be a list of names");
    for (const toml::node& name : *entry.node().as_array()) check_name(Entry(entry.key(), name));
    return;
  }
  // 24e9 is whole, though TOML calls it a float.
  const double number = entry.node().is_number() ? entry.node().value_or(0.0) : 0;
  if (field->type == Field::Type::kWhole && std::floor(number) != number) {
    entry.refuse(entry.key() == "compute_capability" ? "must be a whole number, such as 86 for 8.6"
                                                     : "must be a whole number");
  }
  std::ignore = entry.real(field->least, field->most);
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
  explicit UsersCatalogue(const std::filesystem::path& path) {
    const toml::table file = read_toml_file(path, kLargestCatalogue);
    for (const Entry& top : Entry("", file).entries()) {
      if (top.key() != "gpu" || !top.node().is_array_of_tables()) {
        top.refuse("is out of place; each card begins with [[gpu]]");
      }
      for (const Entry& card : top.tables()) add(card);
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
  // The number of entries if there is none.
  [[nodiscard]] size_t index_of(const std::string& name) const {
    const auto known = names_.find(name);
    return known == names_.end() ? entries_.size() : known->second;
  }

  static void check_whole(const toml::table& whole, const Entry& card) {
    for (const Field& field : kFields) {
      if (!field.is_required || whole.contains(field.key)) continue;
      card.refuse(
          fmt::format("this card lacks '{}'; a new card needs that, or `like` with "
                      "the name of one that `vramcast gpus` lists",
                      field.key));
    }
    const std::string capability = std::to_string(whole["compute_capability"].value_or(0));
    if (!built_in_catalogue()["architecture"][capability]) {
      card.refuse(
          fmt::format("'compute_capability' {} is not known; take the nearest that "
                      "`vramcast gpus` lists",
                      capability));
    }
    if (whole["lowest_capacity_bytes"].value_or(0.0) > whole["capacity_bytes"].value_or(0.0)) {
      card.refuse("'lowest_capacity_bytes' is above 'capacity_bytes'");
    }
  }

  void add(const Entry& card) {
    for (const Entry& field : card.entries()) check_field(field);
    const toml::table& entry = *card.node().as_table();
    const size_t own = index_of(essence(entry["id"].value_or("")));
    const size_t base =
        entry.contains("like") ? index_of(essence(entry["like"].value_or(""))) : own;
    if (entry.contains("like") && base == entries_.size()) {
      Entry("like", *entry.get("like")).refuse("names no card that is built in or stands above");
    }
    toml::table whole = base < entries_.size() ? overlaid(entries_[base], entry) : entry;
    check_whole(whole, card);
    if (!changed_.insert(own).second) card.refuse("this 'id' is of a card that stands above");
    // Traces name a card by its id, so another spelling does not rename it.
    if (own < entries_.size()) whole.insert_or_assign("id", entries_[own]["id"].value_or(""));
    for (const std::string& name : names_of(whole)) {
      size_t& holder = names_.try_emplace(name, own).first->second;
      // A later release may list the card that a user has added.
      if (own >= built_in_entries().size() && !changed_.contains(holder)) holder = own;
      if (holder == own) continue;
      card.refuse(fmt::format("a name of this card already stands for {}",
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

  std::vector<toml::table> entries_ = built_in_entries();
  std::map<std::string, size_t> names_ = built_in_names();
  std::set<size_t> changed_;
};

}  // namespace

std::vector<Gpu> catalogue_with(const std::filesystem::path& path) {
  return UsersCatalogue(path).gpus();
}

}  // namespace vramcast
