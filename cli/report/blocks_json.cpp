#include "cli/report/blocks_json.h"

#include <algorithm>
#include <unordered_map>

#include "analyzer/breakdown.h"
#include "analyzer/landmarks.h"
#include "base/search.h"

namespace vramcast::cli {
namespace {

// Steps repeat, so there are far fewer labels than blocks.
class LabelTable {
 public:
  explicit LabelTable(const Analysis& analysis) : analysis_(analysis) {}

  size_t of(const HeldBlock& block, MomentId moment) {
    const BlockLabel label = label_of(analysis_, block, analysis_.history.at(moment).event);
    std::string key(1, static_cast<char>(label.category));
    for (const std::string* part : {&label.shape, &label.module, &label.op, &label.source}) {
      key.append(std::to_string(part->size())).append(":").append(*part);
    }
    const auto [known, is_new] = indices_.try_emplace(std::move(key), indices_.size());
    if (is_new) {
      rows_.push_back(
          {index_of(label.category), label.shape, label.module, label.op, label.source});
    }
    return known->second;
  }

  Json rows() && { return std::move(rows_); }

 private:
  const Analysis& analysis_;
  std::unordered_map<std::string, size_t> indices_;
  Json rows_ = Json::array();
};

// A piece is a block for as long as it keeps its category.
class PieceColumns {
 public:
  void add(const HeldBlock& piece, size_t label) {
    gaps_.push_back(piece.from - std::exchange(last_from_, piece.from));
    lives_.push_back(piece.until - piece.from);
    bytes_.push_back(piece.bytes.count());
    labels_.push_back(label);
  }

  Json columns() && {
    Json object;
    object["gaps"] = std::move(gaps_);
    object["lives"] = std::move(lives_);
    object["bytes"] = std::move(bytes_);
    object["labels"] = std::move(labels_);
    return object;
  }

 private:
  // Differences repeat from step to step, and so they compress where moments would not.
  Json::array_t gaps_, lives_, bytes_, labels_;
  MomentId last_from_ = 0;
};

MomentId end_of_category(const Analysis& analysis, const HeldBlock& block) {
  const auto category = [&](std::int64_t moment) {
    return analysis.categories.of(block.storage,
                                  analysis.history.at(static_cast<MomentId>(moment)).event);
  };
  const auto keeps = [&](std::int64_t moment) { return category(moment) == category(block.from); };
  if (keeps(block.until - 1)) return block.until;
  return static_cast<MomentId>(bisect(block.from, block.until - 1, keeps)) + 1;
}

// Each block's first piece, in order, and then any others.
Json pieces_json(const Analysis& analysis, LabelTable& labels) {
  PieceColumns pieces;
  std::vector<HeldBlock> rests;
  const auto add_first_piece = [&](HeldBlock block) {
    HeldBlock rest = block;
    rest.from = block.until = end_of_category(analysis, block);
    pieces.add(block, labels.of(block, block.from));
    if (rest.from < rest.until) rests.push_back(rest);
  };
  std::ranges::for_each(analysis.history.blocks(), add_first_piece);
  while (!rests.empty()) std::ranges::for_each(std::exchange(rests, {}), add_first_piece);
  return std::move(pieces).columns();
}

Json phases_json(const Analysis& analysis) {
  const MomentId start = first_recorded_moment(analysis.program, analysis.history);
  const std::vector<PhaseRun> runs = phase_runs(analysis.program, analysis.history);
  Json list = Json::array();
  const auto add = [&](MomentId from, std::uint32_t step, const std::string& phase) {
    list.push_back(
        {{"from", from}, {"step", analysis.program.number_of_step(step)}, {"phase", phase}});
  };
  if (start > 0) add(0, 0, "before the recording");
  if (start > 0 && runs.empty()) add(start, 0, "recorded");
  for (size_t i = 0; i < runs.size(); ++i) {
    if (i + 1 < runs.size() && runs[i + 1].from <= start) continue;
    add(std::max(runs[i].from, start), runs[i].step, phase_name(runs[i].phase));
  }
  return list;
}

// Pairs of a moment and what is reserved from then on.
Json reserved_json(const MemoryHistory& history) {
  Json changes = Json::array();
  for (MomentId moment = 1; moment < std::ssize(history.levels()); ++moment) {
    const Bytes now = history.at(moment).reserved;
    if (now != history.at(moment - 1).reserved) changes.push_back({moment, now.count()});
  }
  return changes;
}

// A segment's blocks are an offset, a size and a label each.
Json segments_json(const MemoryHistory& history, LabelTable& labels) {
  std::vector<HeldBlock> blocks = blocks_at(history, history.peak());
  std::ranges::sort(blocks, {}, &HeldBlock::address);
  Json list = Json::array();
  for (const HeldSegment& segment : history.segments_at(history.peak())) {
    Json within = Json::array();
    for (auto block = std::ranges::lower_bound(blocks, segment.address, {}, &HeldBlock::address);
         block != blocks.end() && block->address - segment.address < segment.bytes.count();
         ++block) {
      within.push_back({block->address - segment.address, block->bytes.count(),
                        labels.of(*block, history.peak())});
    }
    list.push_back({{"bytes", segment.bytes.count()},
                    {"is_private", segment.is_private},
                    {"blocks", std::move(within)}});
  }
  return list;
}

}  // namespace

Json blocks_json(const Analysis& analysis) {
  const MemoryHistory& history = analysis.history;
  // Another rank's failure is at none of these moments.
  const bool is_fullest = analysis.prediction.rank == analysis.program.trace().ranks().own();
  const std::optional<MomentId> failure =
      is_fullest ? failure_moment(analysis.prediction, history) : std::nullopt;
  LabelTable labels(analysis);
  Json timeline = {{"moments", history.levels().size()},
                   {"blocks", history.blocks().size()},
                   {"peak", history.peak()},
                   {"failure", failure ? Json(*failure) : Json()},
                   {"phases", phases_json(analysis)},
                   {"reserved", reserved_json(history)},
                   {"pieces", pieces_json(analysis, labels)}};
  Json categories = Json::array();
  for (const auto& [key, label] : kCategoryNames) {
    categories.push_back({{"key", key}, {"label", label}});
  }
  // A list in braces is evaluated in order, so the labels are complete by then.
  return {{"timeline", std::move(timeline)},
          {"segments", segments_json(history, labels)},
          {"labels", std::move(labels).rows()},
          {"categories", std::move(categories)}};
}

}  // namespace vramcast::cli
