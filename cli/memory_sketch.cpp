#include "cli/memory_sketch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "analyzer/landmarks.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "simulator/trial.h"

namespace vramcast::cli {
namespace {

constexpr size_t kSketchRows = 6;
constexpr size_t kSketchMargin = 13;  // for a size, between spaces
constexpr size_t kNarrowestSketch = 32;
constexpr size_t kWidestSketch = 100;

// Colour only repeats what the shapes say.
enum class Ink { kPlain, kAllocated, kFaint, kAlarm };

struct Glyphs {
  std::array<const char*, 9> filled;  // by eighths
  const char* reserved;
  const char* limit;
};
constexpr Glyphs kBlockGlyphs = {{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}, "░", "─"};
constexpr Glyphs kAsciiGlyphs = {{" ", "_", "_", "_", "#", "#", "#", "#", "#"}, ".", "-"};

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool locale_is_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string locale = lower_case(setting(name));
    if (locale.empty()) continue;
    return locale.find("utf-8") != std::string::npos || locale.find("utf8") != std::string::npos;
  }
  return false;
}

// It goes past print_line(), which would escape the colours, so nothing from a trace may be in it.
class InkedLine {
 public:
  explicit InkedLine(std::string_view margin = {})
      : text_(fmt::format("{:>{}} ", margin, kSketchMargin - 1)) {}

  void add(std::string_view text, Ink ink = Ink::kPlain) {
    constexpr std::array kCodes = {"\x1b[0m", "\x1b[0;36m", "\x1b[0;2m", "\x1b[0;1;33m"};
    if (is_coloured_ && ink != ink_) text_ += kCodes.at(static_cast<size_t>(ink_ = ink));
    text_ += text;
  }

  void print() {
    add("");
    fmt::print("{}\n", text_.substr(0, text_.find_last_not_of(' ') + 1));
  }

 private:
  std::string text_;
  Ink ink_ = Ink::kPlain;
  bool is_coloured_ = setting("NO_COLOR").empty() && setting("TERM") != "dumb";
};

class Sketch {
 public:
  Sketch(const Program& program, const MemoryHistory& history, const Prediction& prediction,
         size_t width)
      : history_(history),
        runs_(phase_runs(program, history)),
        failure_(failure_moment(prediction, history)),
        width_(width),
        columns_(width - kSketchMargin),
        top_(history.at(history.reserved_peak()).reserved) {
    // A small job would be a sliver at the foot of a large card.
    const Bytes room = prediction.scenario.available();
    if (prediction.scenario.knows_capacity() && room > Bytes() && room < top_.times(2)) {
      room_ = room;
      top_ = std::max(top_, room);
    }
    // Each column has the most of its moments, so no spike is lost.
    for (size_t i = 0; i < columns_.size(); ++i) {
      for (MomentId moment = start_of(i); moment < end_of(i); ++moment) {
        columns_[i].allocated = std::max(columns_[i].allocated, history.at(moment).allocated);
        columns_[i].reserved = std::max(columns_[i].reserved, history.at(moment).reserved);
      }
    }
  }

  void print() const {
    print_paragraph(failure_ ? "Memory over time, on a card with no limit" : "Memory over time");
    for (size_t row = kSketchRows; row-- > 0;) print_row(row);
    if (!runs_.empty()) print_phases();
    print_mark();
    print_key();
  }

 private:
  [[nodiscard]] MomentId start_of(size_t column) const {
    return static_cast<MomentId>(column * history_.levels().size() / columns_.size());
  }
  [[nodiscard]] MomentId end_of(size_t column) const {
    return std::max(start_of(column + 1), start_of(column) + 1);
  }
  [[nodiscard]] double in_rows(Bytes bytes) const {
    return static_cast<double>(kSketchRows) * static_cast<double>(bytes.count()) /
           static_cast<double>(std::max(top_, Bytes(1)).count());
  }

  void print_row(size_t row) const {
    const auto foot = static_cast<double>(row);
    const bool has_limit = room_ && std::ceil(in_rows(*room_)) == foot + 1;
    const std::string top = row + 1 == kSketchRows ? to_string(top_) : "";
    InkedLine line(has_limit ? to_string(*room_) : top);
    for (const Level& column : columns_) {
      const auto eighths = std::lround(8 * std::clamp(in_rows(column.allocated) - foot, 0.0, 1.0));
      const bool is_reserved = in_rows(column.reserved) >= foot + 0.5;
      if (has_limit && column.allocated <= *room_ && eighths == 0) {
        line.add(glyphs_.limit, Ink::kAlarm);
      } else if (eighths == 0 && is_reserved) {
        line.add(glyphs_.reserved, Ink::kFaint);
      } else {
        const bool is_over = room_ && column.allocated > *room_ && foot + 1 >= in_rows(*room_);
        line.add(glyphs_.filled.at(eighths), is_over ? Ink::kAlarm : Ink::kAllocated);
      }
    }
    line.print();
  }

  static const char* letter_of(pb::Phase phase) {
    switch (phase) {
      case pb::FORWARD:
        return "f";
      case pb::BACKWARD:
        return "b";
      case pb::OPTIMIZER:
        return "o";
      case pb::VALIDATION:
        return "v";
      default:
        return " ";
    }
  }

  void print_phases() const {
    InkedLine line;
    for (size_t i = 0; i < columns_.size(); ++i) {
      const MomentId middle = start_of(i) + (end_of(i) - start_of(i)) / 2;
      const auto after = std::ranges::upper_bound(runs_, middle, {}, &PhaseRun::from);
      line.add(letter_of(std::prev(after)->phase), Ink::kFaint);
    }
    line.print();
  }

  void print_mark() const {
    size_t column = 0;
    while (end_of(column) <= failure_.value_or(history_.peak())) ++column;
    const std::string words = failure_ ? "runs out" : "peak";
    const bool goes_after = column + 2 + words.size() <= columns_.size();
    InkedLine line;
    line.add(goes_after ? std::string(column, ' ') + "^ " + words
                        : fmt::format("{:>{}}", words + " ^", column + 1),
             failure_ ? Ink::kAlarm : Ink::kPlain);
    line.print();
  }

  void print_key() const {
    std::vector<std::pair<std::string, std::string>> entries = {
        {glyphs_.filled.back(), "allocated"}, {glyphs_.reserved, "reserved"}};
    if (room_) entries.emplace_back(glyphs_.limit, "room for PyTorch");
    for (const pb::Phase phase : {pb::FORWARD, pb::BACKWARD, pb::OPTIMIZER, pb::VALIDATION}) {
      if (std::ranges::count(runs_, phase, &PhaseRun::phase) == 0) continue;
      entries.emplace_back(letter_of(phase), phase_name(phase));
    }
    std::string line;
    size_t used = 0;
    for (const auto& [glyph, words] : entries) {
      if (used + 4 + words.size() > width_) {
        print_line(std::exchange(line, {}));
        used = 0;
      }
      line += fmt::format("  {} {}", glyph, words);
      used += 4 + words.size();
    }
    print_line(line);
  }

  const MemoryHistory& history_;
  const Glyphs& glyphs_ = locale_is_utf8() ? kBlockGlyphs : kAsciiGlyphs;
  std::vector<PhaseRun> runs_;
  std::optional<MomentId> failure_;
  size_t width_;
  std::vector<Level> columns_;
  Bytes top_;
  std::optional<Bytes> room_;
};

}  // namespace

void print_memory_sketch(Simulator& simulator, const Prediction& prediction) {
  const size_t width = terminal_width().value_or(0);
  if (width < kNarrowestSketch) return;
  const MemoryHistory history(simulator.program(), Trial(simulator, prediction.scenario).play());
  print_line();
  // Some terminals wrap as soon as the last column is written.
  Sketch(simulator.program(), history, prediction, std::min(width - 1, kWidestSketch)).print();
}

}  // namespace vramcast::cli
