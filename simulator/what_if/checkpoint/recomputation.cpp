// How a trace is written again with recomputation.
//
// The old events are copied in order, and four things change on the way:
//
//   1. A save within a region becomes a placeholder. The storage is *dropped*: it now dies when the
//      program lets go of it, which the old trace shows as `unheld`.
//   2. A region's inputs, and what it reads from outside, are held while it has *users*: the call
//      itself, and each placeholder that has not been released.
//   3. When a backward node is about to read an empty placeholder, the region's old forward events
//      are copied a second time, as a *rerun*, up to its last save. Old storages are bound to the
//      rerun's allocations meanwhile, so that the copied operators name those. Each Saved in the
//      rerun fills its placeholder.
//   4. The node reads the recomputed tensors in place of the originals, and they are released when
//      it ends. A nested region's inputs are themselves placeholders, so unpacking them may first
//      rerun the region around it.
//
// Every free of a storage that this touches is decided by ReferenceCounts, not copied.
//
// It assumes that a region does the same work the second time, that the trace shows all that it
// saves (which the program's own hooks hide), and that a node is found by its sequence number.
// checkpoint.cpp adds a doubt where the first two may fail; for the third, the tensor is kept.

#include "simulator/what_if/checkpoint/recomputation.h"

#include <algorithm>
#include <set>

#include "base/input_error.h"
#include "simulator/what_if/checkpoint/host_copies.h"
#include "simulator/what_if/checkpoint/kept_results.h"
#include "simulator/what_if/checkpoint/plan_calls.h"
#include "simulator/what_if/checkpoint/products.h"

namespace vramcast {
namespace {

class Writer {
 public:
  Writer(const Program& program, const Regions& regions, const OutsideCopies& copies, Means means,
         TraceRewriter& out)
      : program_(program),
        regions_(regions),
        facts_(program.storages()),
        copies_(copies),
        means_(means),
        out_(out),
        counts_(out),
        kept_(program, out, counts_),
        host_(program, out, counts_),
        storages_(program.allocations().size()),
        saves_(regions.saves().size()),
        frames_(regions.all().size()) {}

  void write(int i) {
    const pb::Event& event = program_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kAllocate:
        out_.copy(i);
        state(out_.made_by(i)).original = out_.bound(out_.made_by(i));
        return;
      case pb::Event::kFree:
        return free(StorageId{event.free()});
      case pb::Event::kUnheld:
        return unhold(state(StorageId{event.unheld()}));
      case pb::Event::kSaved:
        return pack(regions_.save_of(i));
      case pb::Event::kSavedReleased:
        return release(regions_.save_of(i));
      case pb::Event::kModuleBegin:
        out_.copy(i);
        return begin_member(regions_.region_of(i), i);
      case pb::Event::kModuleEnd:
        end_member(regions_.region_of(i), i);
        host_.await_copies(i);
        out_.copy(i);
        return;
      case pb::Event::kOperatorBegin:
        begin_member(regions_.region_of(i), i);
        out_.copy(i);
        return begin_operator(i, event.operator_begin());
      case pb::Event::kOperatorEnd:
        out_.copy(i);
        end_operator(program_.place(i).call, i);
        return end_member(regions_.region_of(i), i);
      default:
        out_.copy(i);
    }
  }

 private:
  struct Storage {
    NewStorage original = NewStorage::kNone;  // as opposed to a recomputed one
    bool is_dropped = false;                  // a placeholder stands for it
    int last_write = 0;                       // event
    std::vector<SaveId> saves;                // by operators
  };
  struct Packed {
    bool is_open = false;
    NewSave held;  // for a placeholder, from recomputation to reading
  };
  struct Frame {
    int users = 0;                  // its placeholders, and the call while it lasts
    int last_save = 0;              // event
    std::map<int, int> last_saves;  // of a nested run: by each member's beginning
    std::vector<NewStorage> pinned, copies;
  };
  // Recomputed tensors that stand in for the originals while something reads them.
  using Unpacked = std::vector<std::pair<StorageId, NewSave>>;
  struct Rerun {
    RegionId region;
    KeptResults::ByBegin kept;
    int first_filled = 0, stop = 0;  // events
    int member_begin = 0;
    std::vector<StorageId> made;
    std::map<StorageId, NewStorage> borrowed;  // from `kept`, and still pinned
    std::vector<pb::Event::KindCase> open_scopes;
  };

  Storage& state(StorageId id) { return storages_[index_of(id)]; }
  Packed& state(SaveId id) { return saves_[static_cast<size_t>(id)]; }
  Frame& state(RegionId id) { return frames_[static_cast<size_t>(id)]; }

  // A trace may lack the releases, where they were in passes that it left out.
  void free(StorageId id) {
    for (const SaveId save : state(id).saves) release(save);
    counts_.let_go(state(id).original);
  }

  // What autograd still keeps is freed where it was, since a node may hand on what it has read.
  void unhold(const Storage& storage) {
    if (storage.is_dropped) return counts_.let_go(storage.original);
    counts_.report_unheld(storage.original);
  }

  void hold(SaveId id) {
    const NewTensor tensor = out_.bound(regions_.at(id).tensor);
    counts_.release(std::exchange(state(id).held, counts_.save(tensor)));
  }

  void pack(SaveId id) {
    if (id == SaveId::kNone) return;
    const Save& save = regions_.at(id);
    Storage& storage = state(save.tensor.storage);
    state(id).is_open = true;
    if (regions_.region_of(save.event) == RegionId::kNone) storage.saves.push_back(id);
    if (save.owner == RegionId::kNone) return hold(id);
    storage.is_dropped = true;
    const Member& member = regions_.at(save.owner).member_at(save.event);
    if (is_offloaded(save)) host_.store(id, save, storage.last_write, member.until);
    ++state(save.owner).users;
    state(save.owner).last_saves[member.begin] = save.event;
    state(save.owner).last_save = save.event;
    last_saver_ = save.owner;
  }

  void release(SaveId id) {
    if (!std::exchange(state(id).is_open, false)) return;
    counts_.release(std::exchange(state(id).held, {}));
    host_.release(id);
    drop_user(regions_.at(id).owner);
  }

  [[nodiscard]] bool is_offloaded(const Save& save) const {
    return regions_.at(save.owner).treatment == Treatment::kOffload;
  }

  void begin_member(RegionId id, int i) {
    if (id == RegionId::kNone) return;
    const Region& region = regions_.at(id);
    if (region.treatment == Treatment::kSelective) selective_[out_.thread_of(i)] = id;
    for (const SaveId input : region.inputs) {
      if (regions_.at(input).event == i) pack(input);
    }
    std::ranges::copy(copy_outside_tensors(i), std::back_inserter(state(id).copies));
    if (i != region.begin) return;
    ++state(id).users;
    for (const StorageId storage : region.captured) {
      counts_.pin(state(id).pinned.emplace_back(out_.bound(storage)));
    }
  }

  std::vector<NewStorage> copy_outside_tensors(int member_begin) {
    std::vector<NewStorage> made;
    for (const StorageId id : copies_.of(member_begin))
      made.push_back(out_.allocate(program_.allocation(id).bytes, state(id).original));
    return made;
  }

  void end_member(RegionId id, int i) {
    if (id == RegionId::kNone) return;
    selective_.erase(out_.thread_of(i));
    const Region& region = regions_.at(id);
    note_planned_call(region, region.member_at(i).begin, i);
    if (i != region.end) return;
    kept_.drop_after(id, state(id).last_save);
    drop_user(id);
  }

  void note_planned_call(const Region& region, int begin, int end) {
    if (means_ != Means::kPlan) return;
    out_.add().set_planned_call(parts_of_call(program_, region.treatment, begin, end));
  }

  void drop_user(RegionId id) {
    if (id == RegionId::kNone || --state(id).users > 0) return;
    for (const SaveId input : regions_.at(id).inputs) release(input);
    for (const NewStorage storage : state(id).pinned) counts_.unpin(storage);
    for (const NewStorage copy : state(id).copies) out_.free(copy);
    kept_.drop_after(id, 0);
  }

  void begin_operator(int i, const pb::OperatorBegin& call) {
    const auto id = static_cast<CallId>(call_begins_.size());
    call_begins_.push_back(i);
    if (const auto sum =
            selective_.contains(out_.thread_of(i)) ? sum_made_apart(program_, i) : std::nullopt) {
      counts_.let_go(std::exchange(state(*sum).original, allocate_again(*sum)));
    } else {
      for (const StorageId storage : program_.written_by(call)) state(storage).last_write = i;
    }
    host_.prefetch_for(id);
    const std::span<const SaveId> saves = regions_.unpacked_by(call);
    if (saves.empty()) return;
    out_.pin_thread(out_.thread_of(i));
    Unpacked unpacked = unpack(saves);
    out_.pin_thread(std::nullopt);
    if (!unpacked.empty()) running_nodes_[id] = std::move(unpacked);
  }

  NewStorage allocate_again(StorageId id) {
    out_.bind(id, out_.allocate(program_.allocation(id).bytes, state(id).original));
    return out_.bound(id);
  }

  void end_operator(CallId id, int i) {
    if (const auto region = selective_.find(out_.thread_of(i)); region != selective_.end()) {
      kept_.offer(region->second, id, call_begins_[static_cast<size_t>(id)]);
    }
    // It saves its noise before it draws it, so a recomputation cannot stop at that save.
    if (int& stop = state(last_saver_).last_save;
        stop > call_begins_[static_cast<size_t>(id)] &&
        program_.call(id).is(Trait::kSavesBeforeDrawing)) {
      stop = state(last_saver_).last_saves.rbegin()->second = i;
    }
    if (auto node = running_nodes_.extract(id)) finish_with(node.mapped());
  }

  // A placeholder gives its tensor up, so a second backward pass recomputes it again.
  Unpacked unpack(std::span<const SaveId> ids) {
    Unpacked unpacked;
    for (const SaveId id : ids) {
      const Save& save = regions_.at(id);
      if (save.owner == RegionId::kNone || !state(id).is_open) continue;
      if (is_offloaded(save)) {
        state(id).held = counts_.save({*save.tensor.tensor, host_.fetch(id)});
      }
      if (state(id).held.storage == NewStorage::kNone) recompute(save);
      unpacked.emplace_back(save.tensor.storage, std::exchange(state(id).held, {}));
    }
    for (const auto& [old, recomputed] : unpacked) out_.bind(old, recomputed.storage);
    return unpacked;
  }

  void finish_with(const Unpacked& unpacked) {
    for (const auto& [old, recomputed] : unpacked) {
      out_.bind(old, state(old).original);
      counts_.release(recomputed);
    }
  }

  void recompute(const Save& wanted) {
    const RegionId id = wanted.owner;
    const Region& region = regions_.at(id);
    require_unchanged_inputs(region);
    const Unpacked inputs = unpack(region.inputs);
    Rerun rerun = {id, kept_.take(id), region.begin, state(id).last_save};
    if (region.treatment == Treatment::kNested) {
      rerun.first_filled = region.member_at(wanted.event).begin;
      rerun.stop = state(id).last_saves.at(rerun.first_filled);
    }
    const int stop = rerun.stop;
    for (const Member& member : region.members) {
      if (member.begin > stop) break;
      rerun.member_begin = member.begin;
      const std::vector<NewStorage> copies = copy_outside_tensors(member.begin);
      const int inset = member.is_function ? 0 : 1;
      for (int i = member.begin + inset; i <= std::min(member.end - inset, stop); ++i) {
        if (out_.thread_of(i) != out_.thread_of(member.begin)) continue;
        if (const std::optional<int> end = hand_back(i, rerun)) {
          i = *end;
        } else {
          repeat(i, rerun);
        }
      }
      close_scopes(rerun);
      note_planned_call(region, member.begin, std::min(member.end, stop));
      drop_results(member, rerun);
      for (const NewStorage copy : copies) out_.free(copy);
    }
    for (const auto& [begin, unused] : rerun.kept) kept_.unpin(unused);
    finish_with(inputs);
  }

  // PyTorch stops by raising an exception, even from within an operator.
  void close_scopes(Rerun& rerun) {
    for (; !rerun.open_scopes.empty(); rerun.open_scopes.pop_back()) {
      if (rerun.open_scopes.back() == pb::Event::kModuleBegin) {
        out_.add().mutable_module_end();
      } else {
        out_.add().mutable_operator_end();
      }
    }
  }

  // All but those that a later member is yet to be handed.
  void drop_results(const Member& done, Rerun& rerun) {
    std::set<StorageId> awaited;
    for (const Member& later : regions_.at(rerun.region).members) {
      if (later.begin > done.begin && later.begin < rerun.stop) {
        awaited.insert(later.handed.begin(), later.handed.end());
      }
    }
    std::erase_if(rerun.made, [&](StorageId storage) {
      if (awaited.contains(storage)) return false;
      counts_.let_go(out_.bound(storage));
      out_.bind(storage, state(storage).original);
      return true;
    });
    for (const auto& [storage, kept] : std::map(rerun.borrowed)) {
      if (!awaited.contains(storage)) give_up(storage, rerun);
    }
  }

  // In the place of the call that begins at `i`, if its results were kept and are unchanged.
  // Returns the call's last event.
  std::optional<int> hand_back(int i, Rerun& rerun) {
    const auto found = rerun.kept.extract(i);
    if (!found) return std::nullopt;
    const KeptResults::Kept& kept = found.mapped();
    const auto is_spoiled = [&](const auto& one) { return state(one.first).last_write > kept.end; };
    if (std::ranges::any_of(kept.results, is_spoiled)) {
      kept_.unpin(kept);
      return std::nullopt;
    }
    rerun.borrowed.insert(kept.results.begin(), kept.results.end());
    recast_weights(program_.trace().events(i).operator_begin(), rerun);
    for (; i < kept.end; ++i) {
      if (program_.trace().events(i).has_saved()) fill(regions_.save_of(i), rerun);
    }
    return kept.end;
  }

  void give_up(StorageId storage, Rerun& rerun) {
    if (const auto kept = rerun.borrowed.extract(storage)) counts_.unpin(kept.mapped());
  }

  // A nested region's inputs are placeholders, whose versions autograd does not check.
  void require_unchanged_inputs(const Region& region) {
    if (region.parent != RegionId::kNone) return;
    for (const SaveId input : region.inputs) {
      const Save& save = regions_.at(input);
      if (state(save.tensor.storage).last_write <= save.event) continue;
      const std::uint32_t called = program_.trace().events(save.event).module_begin().module();
      throw InputError(
          "{} cannot be checkpointed, because its input is changed in place before the backward "
          "pass; choose a module around it, or leave it out",
          module_label(entry(program_.trace().modules(), called != 0 ? called : region.module)));
    }
  }

  void repeat(int i, Rerun& rerun) {
    const pb::Event& event = program_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kAllocate:
        return repeat_allocation(i, rerun);
      case pb::Event::kFree:
      case pb::Event::kUnheld: {
        const auto storage = StorageId{event.has_free() ? event.free() : event.unheld()};
        const bool is_own = program_.allocation(storage).event > regions_.at(rerun.region).begin;
        if (is_own && out_.bound(storage) != state(storage).original) {
          counts_.let_go(out_.bound(storage));
        }
        return give_up(storage, rerun);
      }
      case pb::Event::kSaved:
        return fill(regions_.save_of(i), rerun);
      case pb::Event::kModuleBegin:
        out_.copy(i);
        rerun.open_scopes.push_back(event.kind_case());
        for (const SaveId input : regions_.at(regions_.region_of(i)).inputs) fill(input, rerun);
        return;
      case pb::Event::kOperatorBegin:
        recast_weights(event.operator_begin(), rerun);
        if (const auto sum = sum_made_apart(program_, i); sum && rerun.borrowed.contains(*sum)) {
          allocate_again(rerun.made.emplace_back(*sum));
          give_up(*sum, rerun);
        }
        // No backward pass goes through the graph that a recomputation builds.
        out_.copy(i).mutable_operator_begin()->clear_sequence();
        return rerun.open_scopes.push_back(event.kind_case());
      case pb::Event::kModuleEnd:
      case pb::Event::kOperatorEnd:
        if (rerun.open_scopes.empty()) return;
        out_.copy(i);
        return rerun.open_scopes.pop_back();
      case pb::Event::kKernel:
      case pb::Event::kLibraryCall:
      case pb::Event::kStreamUse:
      case pb::Event::kSynchronize:
      case pb::Event::kEmptyCache:
        out_.copy(i);
        return;
      default:
        return;
    }
  }

  // A library makes the workspace that it keeps only once.
  void repeat_allocation(int i, Rerun& rerun) {
    const StorageId storage = out_.made_by(i);
    const StorageFacts& facts = facts_[storage];
    if (!facts.is_operand && facts.let_go > regions_.at(rerun.region).end) return;
    out_.copy(i).mutable_allocate()->set_like(static_cast<std::uint32_t>(state(storage).original));
    rerun.made.push_back(storage);
  }

  void fill(SaveId id, const Rerun& rerun) {
    const Save& save = regions_.at(id);
    if (save.owner == rerun.region && save.event >= rerun.first_filled && state(id).is_open)
      hold(id);
  }

  // Autocast's cache is empty by now, so a weight that an earlier call had cast is cast anew,
  // from the last argument to the first.
  void recast_weights(const pb::OperatorBegin& call, Rerun& rerun) {
    for (int position = call.arguments().storages_size(); position-- > 0;) {
      const StorageId storage{call.arguments().storages(position)};
      const StorageFacts& facts = facts_[storage];
      if (!facts.is_cached_cast() || facts.cast_end > rerun.member_begin ||
          out_.bound(storage) != state(storage).original || is_recasting_) {
        continue;
      }
      is_recasting_ = true;
      for (int i = facts.cast_begin; i < facts.cast_end; ++i) {
        if (out_.thread_of(i) == out_.thread_of(facts.cast_begin)) repeat(i, rerun);
      }
      is_recasting_ = false;
    }
  }

  const Program& program_;
  const Regions& regions_;
  const Storages& facts_;
  const OutsideCopies& copies_;
  Means means_;
  TraceRewriter& out_;
  ReferenceCounts counts_;
  KeptResults kept_;
  HostCopies host_;
  std::vector<Storage> storages_;
  std::vector<Packed> saves_;
  std::vector<Frame> frames_;  // by region
  std::unordered_map<CallId, Unpacked> running_nodes_;
  std::unordered_map<std::uint32_t, RegionId> selective_;  // by the thread that is in one
  std::vector<int> call_begins_{0};                        // events, by call
  RegionId last_saver_ = RegionId::kNone;
  bool is_recasting_ = false;
};

}  // namespace

void write_with_recomputation(const Program& program, const Regions& regions,
                              const OutsideCopies& copies, Means means, TraceRewriter& out) {
  Writer writer(program, regions, copies, means, out);
  for (int i = 0; i < program.trace().events_size(); ++i) writer.write(i);
}

}  // namespace vramcast
