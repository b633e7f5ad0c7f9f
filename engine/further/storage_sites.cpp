#include "engine/further/storage_sites.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

#include "program/storages.h"

namespace vramcast {
namespace {

template <typename... Parts>
SiteHash hash_of(const Parts&... parts) {
  size_t hash = 0;
  ((hash = (hash ^ boost::hash<Parts>()(parts)) * 0x9E3779B97F4A7C15, hash ^= hash >> 29U), ...);
  return hash;
}

// Inductor writes a file for each size, and names it "c" and a hash.
bool is_generated(std::string_view name) {
  constexpr size_t kLength = 55;
  return name.size() == kLength && name.starts_with('c') && name.find_first_of("._") == kLength - 3;
}

// By their text, which is the same in every run. A file's folder is not, after --shareable.
class Hashes {
 public:
  explicit Hashes(const Program& program) {
    const pb::Trace& trace = program.trace();
    for (const pb::Frame& frame : trace.frames()) {
      const std::string& file = entry(trace.strings(), frame.file());
      const std::string name = file.substr(file.rfind('/') + 1);
      frames_.push_back(is_generated(name) ? frames_[frame.caller()]
                                           : hash_of(frames_[frame.caller()], name, frame.line()));
      fills_pile_.push_back(fills_pile_[frame.caller()] || file == "vramcast/whole_run/piles.py");
    }
    for (const pb::Module& module : trace.modules()) {
      modules_.push_back(hash_of(module.path(), module.class_name()));
    }
    std::vector<SiteHash> operators = {0};
    for (const pb::Operator& op : trace.operators()) operators.push_back(hash_of(op.name()));
    for (const Call& call : std::span(program.calls()).subspan(1)) {
      calls_.push_back(hash_of(of(call.place), operators[call.begin->operator_()],
                               frames_[call.begin->stack()], calls_[index_of(call.forward)]));
    }
  }

  [[nodiscard]] SiteHash of(const Place& place) const {
    return hash_of(calls_[index_of(place.call)], modules_[place.module]);
  }
  [[nodiscard]] bool fills_pile(std::uint32_t stack) const { return fills_pile_[stack]; }
  [[nodiscard]] bool fills_any() const { return std::ranges::count(fills_pile_, true) > 0; }

 private:
  std::vector<SiteHash> frames_{0}, modules_{0}, calls_{0};
  std::vector<bool> fills_pile_{false};
};

std::vector<int> starts_of_passes(const Program& program) {
  std::vector<int> starts = program.step_ends();
  std::ranges::copy(program.events_of(pb::Event::kRepeats), std::back_inserter(starts));
  for (const ModuleCall& call : program.module_calls()) {
    if (call.is_outermost && call.phase != pb::BACKWARD) starts.push_back(call.begin);
  }
  std::ranges::sort(starts);
  return starts;
}

}  // namespace

StorageSites::StorageSites(const Program& program) {
  const Hashes hashes(program);
  has_filled_piles_ = hashes.fills_any();
  const std::vector<int> starts = starts_of_passes(program);
  const std::vector<int>& frees = program.events_of(pb::Event::kFree);
  auto free = frees.begin();
  std::unordered_map<SiteHash, std::pair<std::ptrdiff_t, std::uint32_t>> latest;  // pass and count
  for (const Allocation& allocation : std::span(program.allocations()).subspan(1)) {
    for (; free != frees.end() && *free < allocation.event; ++free) {
      history_.push_back(-std::int64_t{program.trace().events(*free).free()});
    }
    history_.push_back(std::ssize(storages_));
    // One from passes that were left out is a further one of its kind.
    Storage own = storages_[program.trace().events(allocation.event).allocate().like()];
    own.bytes = allocation.bytes;
    if (own.site == 0) {
      // An operator needs a workspace at some sizes only, which must not renumber its results.
      const bool is_operand =
          program.storages()[static_cast<StorageId>(storages_.size())].is_operand;
      own.site = hash_of(hashes.of(program.place(allocation.event)), is_operand);
      const auto pass = std::ranges::upper_bound(starts, allocation.event) - starts.begin();
      auto& [counted_in, count] = latest[own.site];
      count = std::exchange(counted_in, pass) == pass ? count + 1 : 1;
      own.order = count;
      counts_[own.site] = std::max(counts_[own.site], count);
      if (program.call(program.place(allocation.event).call).is(Trait::kCompiled)) {
        compiled_.insert(hash_of(own.site, own.bytes.count()));
      }
      if (has_filled_piles_ && hashes.fills_pile(program.origin(allocation.event).stack)) {
        piles_.try_emplace(own.site);
      }
    }
    storages_.push_back(own);
  }
  find_piles();
}

void StorageSites::find_piles() {
  constexpr int kFewestInPile = 4;
  std::unordered_map<SiteHash, int> alive;
  for (const std::int64_t change : history_) {
    const Storage& own = storages_[static_cast<size_t>(std::abs(change))];
    const int count = alive[hash_of(own.site, own.order)] += change > 0 ? 1 : -1;
    if (count >= kFewestInPile) piles_[own.site] = std::max(piles_[own.site], count);
  }
}

StorageSites::Grouping::Grouping(std::span<const StorageSites* const> runs) {
  const bool are_filled = std::ranges::any_of(runs, &StorageSites::has_filled_piles_);
  for (const StorageSites* run : runs) {
    for (const auto& [site, count] : run->piles_) {
      pooled_.insert(site);
      if (are_filled) as_one_.insert(site);
      const auto has_as_many = [&, &own = site, &most = count](const StorageSites* other) {
        return other->piles_.contains(own) && other->piles_.at(own) == most;
      };
      if (!std::ranges::all_of(runs, has_as_many)) uneven_.insert(group(site, 0));
    }
    for (const auto& [site, count] : run->counts_) {
      const auto traced = runs[0]->counts_.find(site);
      if (traced != runs[0]->counts_.end() && traced->second != count) pooled_.insert(site);
    }
  }
}

SiteHash StorageSites::Grouping::group(SiteHash site, std::uint32_t order) const {
  if (as_one_.contains(site)) return 0;
  return is_pooled(site) ? site : hash_of(site, order);
}

SiteHash StorageSites::group_of(size_t storage, const Grouping& grouping) const {
  return grouping.group(storages_[storage].site, storages_[storage].order);
}

bool StorageSites::has_counterpart(const StorageSites& other, size_t storage, double factor) const {
  const Storage& own = other.storages_[storage];
  return !other.piles_.contains(own.site) &&
         compiled_.contains(hash_of(own.site, own.bytes.times(factor).count()));
}

std::unordered_map<SiteHash, Bytes> StorageSites::measure(const Grouping& grouping) const {
  std::unordered_map<SiteHash, Bytes> most;
  std::unordered_map<SiteHash, Bytes> alive;
  for (const std::int64_t change : history_) {
    const Storage& own = storages_[static_cast<size_t>(std::abs(change))];
    const SiteHash group = grouping.group(own.site, own.order);
    const Bytes now = grouping.is_pooled(own.site)
                          ? alive[group] += change > 0 ? own.bytes : -own.bytes
                          : own.bytes;
    most[group] = std::max(most[group], now);
  }
  return most;
}

}  // namespace vramcast
