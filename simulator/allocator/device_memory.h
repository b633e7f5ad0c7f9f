#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "base/bytes.h"

namespace vramcast {

struct Room {
  Bytes available;                // to this process, after its context
  std::optional<Bytes> capacity;  // what a memory fraction is a fraction of
  Bytes past_fraction;            // added to the limit that such a fraction sets
};

inline constexpr Room kUnlimitedRoom = {Bytes(std::int64_t{1} << 56), std::nullopt};

// The driver's side: how much of the card is taken, and where a new segment is put.
class DeviceMemory {
 public:
  explicit DeviceMemory(Room room) : room_(room) {}

  [[nodiscard]] std::optional<Bytes> capacity() const { return room_.capacity; }
  [[nodiscard]] Bytes past_fraction() const { return room_.past_fraction; }
  [[nodiscard]] Bytes free() const { return room_.available - reserved_ - external_; }
  [[nodiscard]] Bytes reserved() const { return reserved_; }
  [[nodiscard]] Bytes peak_reserved() const { return peak_reserved_; }
  [[nodiscard]] Bytes peak_external() const { return peak_external_; }
  [[nodiscard]] Bytes peak_taken() const { return peak_taken_; }

  // For the allocator. False if it is not there to take.
  bool take(Bytes size) {
    if (refusals_ > 0) {
      --refusals_;
      return false;
    }
    if (size > free()) return false;
    inherit(size);
    return true;
  }
  // What the allocator had already taken, whether or not there is room for it.
  void inherit(Bytes size) {
    reserved_ += size;
    note_peaks();
  }
  void forget_peaks() {
    peak_reserved_ = peak_taken_ = Bytes();
    note_peaks();
  }
  void give_back(Bytes size) { reserved_ -= size; }
  // Makes room for that much more to be taken. False if there was room already.
  bool stretch_for(Bytes size) {
    if (size <= free()) return false;
    room_.available += size - free();
    return true;
  }

  // Taken, or given back, behind the allocator's back. False if it is not there to take.
  bool change_external(Bytes change) {
    if (change > free()) return false;
    external_ += change;
    note_peaks();
    return true;
  }

  // A recording of an unknown card shows only that it said no. So will this, `count` times.
  void refuse(int count) { refusals_ = count; }

  // Where a real driver put the next thing that was taken. Ties between blocks can go by address.
  // Otherwise each is lower than the last, as a real driver's mostly are, and each reservation
  // higher.
  void expect_address(std::int64_t address) { expected_.push_back(address); }

  // As they did on the virtual device that made some stored traces.
  void let_addresses_rise() { rises_ = true; }

  // To be asked once after each take(). `span` is the address space that is needed, if any.
  std::int64_t place(Bytes span, bool is_reservation = false) {
    if (!expected_.empty()) {
      const std::int64_t address = expected_.front();
      expected_.pop_front();
      return address;
    }
    if (placed_ > (kLastAddress - kFirstAddress) / 2 - span.count()) placed_ = 0;
    placed_ += span.count();
    return rises_ || is_reservation ? kFirstAddress + placed_ - span.count()
                                    : kLastAddress - placed_;
  }

 private:
  // Above those of any real driver, and low enough for JavaScript's numbers.
  static constexpr std::int64_t kFirstAddress = std::int64_t{1} << 48;
  static constexpr std::int64_t kLastAddress = std::int64_t{1} << 53;

  void note_peaks() {
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    peak_external_ = std::max(peak_external_, external_);
    peak_taken_ = std::max(peak_taken_, reserved_ + external_);
  }

  Room room_;
  Bytes reserved_, external_;
  Bytes peak_reserved_, peak_external_, peak_taken_;
  int refusals_ = 0;
  std::deque<std::int64_t> expected_;
  std::int64_t placed_ = 0;  // bytes of addresses
  bool rises_ = false;
};

}  // namespace vramcast
