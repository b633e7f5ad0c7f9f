#pragma once

// What the launcher shares with the shortcut in each of the command's processes: which paths the
// layer may have changed. It is a counting Bloom filter. A wrong "yes" only costs time, since the
// call then goes to the launcher, and there is no wrong "no".

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace vramcast::layer {

// Names the file that holds the TouchedPaths.
inline constexpr const char* kLayerVariable = "VRAMCAST_LAYER";

// As the sixth argument of a call that only reads, this lets it past the filter.
inline constexpr std::uint32_t kWavedThrough = 0x76726d63;

// FNV-1a, of a path with no links in it. That of a folder can be continued with a name.
class PathHash {
 public:
  PathHash() = default;
  explicit PathHash(std::uint64_t value) : value_(value) {}

  [[nodiscard]] PathHash operator+(std::string_view text) const {
    std::uint64_t value = value_;
    for (const char c : text) value = (value ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    return PathHash(value);
  }
  // Stands for the names in this folder, rather than for the folder itself.
  [[nodiscard]] PathHash listing() const { return *this + "/"; }
  // And this for the time at which they last changed.
  [[nodiscard]] PathHash time() const { return *this + "//"; }
  [[nodiscard]] std::uint64_t value() const { return value_; }
  [[nodiscard]] std::uint64_t mixed() const { return (value_ ^ value_ >> 29) * 0x9e3779b97f4a7c15; }

 private:
  std::uint64_t value_ = 0xcbf29ce484222325;
};

// Stands for a real file, whatever link it is reached by.
inline PathHash inode_hash(std::uint64_t inode) { return PathHash(inode) + "inode"; }

// The most that the layer has changed, moved or removed of the real tree, and so how far the kernel
// can be trusted with a link that it follows to something real.
enum class Covered : std::uint8_t {
  kNothing,  // wholly
  kInodes,   // unless the inode that it arrives at is touched
  kWays,     // not at all: a link has been changed, or a folder moved
};

// Only the launcher writes to it. All zeros is empty.
class TouchedPaths {
 public:
  [[nodiscard]] bool may_hold(PathHash path) const {
    const auto [near, first, second] = slots(path);
    return counts_[near] != 0 && counts_[first] != 0 && counts_[second] != 0;
  }

  void count(PathHash path, int change) {
    for (const size_t slot : slots(path)) {
      if (counts_[slot] != UINT8_MAX) counts_[slot] += change;  // a full one has lost count
    }
  }

  // Goes up when a folder's path may have come to mean another folder.
  std::atomic<std::uint64_t> generation;
  std::atomic<Covered> covered;

  // A database that is only read asks for its size and takes a lock at every query. These two spare
  // it those stops.
  struct Lent {
    std::atomic<std::uint64_t> real_inode, device, inode;  // the last two are of its copy
  };
  std::array<Lent, 256> lent;         // by the remainder of its real inode
  std::atomic<bool> has_write_locks;  // one has been asked for, on a lent file

 private:
  // The first few stay in the processor's cache, and while little has changed they settle it.
  static constexpr int kNearBits = 11, kBits = 20;
  static std::array<size_t, 3> slots(PathHash path) {
    const std::uint64_t mixed = path.mixed();
    const auto bits = [&](int skipped, int count) { return mixed << skipped >> (64 - count); };
    constexpr size_t kNear = 1 << kNearBits;
    return {bits(0, kNearBits), kNear + bits(kNearBits, kBits),
            kNear + bits(kNearBits + kBits, kBits)};
  }

  std::array<std::atomic<std::uint8_t>, (1 << kNearBits) + (1 << kBits)> counts_;
};

}  // namespace vramcast::layer
