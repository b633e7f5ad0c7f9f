#pragma once

// Pairs the storages of runs of one program at different sizes.
//
// A storage's *site* is the Python stack, the operators and the module that made it; in a backward
// pass, those of the forward operator too. Within a pass the storages of a site are told apart by
// their order, and each is measured by the largest that it gets in any pass.
//
// That fails where their number depends on the size: in a loop over samples, and in a *pile*, such
// as the outputs that are kept over a data set. There a site's storages are one group, measured by
// the most that they hold together, and each is scaled as the whole is.
//
// Compiled code has one site, and orders its buffers otherwise at each size. There a counterpart is
// looked for by its bytes.

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "program/program.h"

namespace vramcast {

using SiteHash = std::uint64_t;

// Of one run. It does not refer to the trace.
class StorageSites {
 public:
  explicit StorageSites(const Program& program);

  class Grouping {
   public:
    explicit Grouping(std::span<const StorageSites* const> runs);
    [[nodiscard]] bool is_pooled(SiteHash site) const { return pooled_.contains(site); }
    // Whether the runs differ in how many of its storages are alive at most.
    [[nodiscard]] bool is_counted_otherwise(SiteHash group) const {
      return uneven_.contains(group);
    }
    [[nodiscard]] SiteHash group(SiteHash site, std::uint32_t order) const;

   private:
    std::unordered_set<SiteHash> pooled_;
    std::unordered_set<SiteHash> as_one_;
    std::unordered_set<SiteHash> uneven_;
  };

  [[nodiscard]] SiteHash group_of(size_t storage, const Grouping& grouping) const;
  [[nodiscard]] std::unordered_map<SiteHash, Bytes> measure(const Grouping& grouping) const;

  // Whether the compiled code that made a storage of another run makes one `factor` times as large.
  [[nodiscard]] bool has_counterpart(const StorageSites& other, size_t storage,
                                     double factor) const;

 private:
  struct Storage {
    SiteHash site = 0;
    std::uint32_t order = 0;
    Bytes bytes;
  };

  void find_piles();

  std::vector<Storage> storages_{1};
  std::vector<std::int64_t> history_;  // a storage as it is made, and its negative as it is freed
  std::unordered_map<SiteHash, std::uint32_t> counts_;  // the most in any pass
  std::unordered_map<SiteHash, int> piles_;             // the most that are alive
  std::unordered_set<SiteHash> compiled_;               // of a site and a size
  bool has_filled_piles_ = false;  // --steps auto added to one, from a site of its own
};

}  // namespace vramcast
