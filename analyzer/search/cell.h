#pragma once

// One set-up, and what is known of each of its ways. It only replays, and says which way a run or a
// remedy would be worth most for.

#include "analyzer/search/scouting.h"
#include "analyzer/search/sketch.h"

namespace vramcast {

// A way that is no more than this much better than a sure one is not worth a run.
inline constexpr double kWorthARun = 1.02;

struct Entrant {
  Way way;
  std::optional<Sketch> sketch;
  std::optional<Estimate> estimate;
  const Run* nearest = nullptr;  // source, when the estimate was asked for
  const Run* own_run = nullptr;  // on a card that can run out
  bool has_failed = false;
  bool is_advised = false;  // remedies have been sought for it
  bool is_pinned = false;   // only the adviser's trace can show it
};

// An entrant, with the best merit that it may turn out to have.
struct Prospect {
  Entrant* entrant = nullptr;
  Merit merit;

  explicit operator bool() const { return entrant != nullptr; }
  // Whether it is better than the other, or there is no other.
  [[nodiscard]] bool beats(const Prospect& other) const {
    return entrant != nullptr && (!other || merit < other.merit);
  }
  void take_if_better(const Prospect& other) {
    if (other.beats(*this)) *this = other;
  }
};

class Cell {
 public:
  using Sketching = std::function<std::optional<Sketch>(const Way&)>;

  Cell(const Searching& searching, const SetUp& set_up) : searching_(searching), set_up_(set_up) {}

  [[nodiscard]] const SetUp& set_up() const { return set_up_; }
  [[nodiscard]] size_t size() const { return entrants_.size(); }

  // After new runs, in this order. The first is quick, and gives `hope`. The second replays the
  // ways that could be its best and beat `rival`.
  void sketch(const Scout& scout, const Sketching& sketching);
  void replay(const Prospect& rival, const std::function<bool()>& is_late);
  // So that it has something to show though nothing fits.
  void replay_leanest();

  // Adds to its ways.
  void add(Entrant entrant) { entrants_.push_back(std::move(entrant)); }

  Prospect hope;       // no way can be better
  Prospect best;       // of those that have room
  Prospect unsettled;  // no replay reaches it, or it is too near the limit to tell
  Prospect cramped;    // it does not fit, and remedies may be enough

  // Of those that have a verdict: the best that fits, or else has room, or else comes nearest.
  [[nodiscard]] Entrant* shown();
  [[nodiscard]] Choice choice_of(const Entrant& entrant) const;
  // By sketches; nothing if it has none.
  [[nodiscard]] std::optional<Bytes> least_need() const;

 private:
  [[nodiscard]] Merit merit_of(const Entrant& entrant) const;
  [[nodiscard]] Bytes room() const;
  [[nodiscard]] bool is_hopeless(const Entrant& entrant) const;
  [[nodiscard]] bool has_right_batch(const Entrant& entrant) const;
  void estimate(Entrant& entrant) const;
  void weigh(Entrant& entrant);

  const Searching& searching_;
  const SetUp& set_up_;
  Habits habits_;
  std::deque<Entrant> entrants_;
};

}  // namespace vramcast
