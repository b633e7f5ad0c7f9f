// Each traced pass stands for the first part of its batch, and is followed by copies that add to
// its gradients. The simulator scales all of them to the size of a part.

#include <fmt/core.h>

#include <array>

#include "base/input_error.h"
#include "job/recipe.h"
#include "program/backward.h"
#include "program/call_structure.h"
#include "simulator/what_if/accumulation/successors.h"
#include "simulator/what_if/accumulation/whole_validation.h"
#include "simulator/what_if/change.h"

namespace vramcast {
namespace {

// By then the allocator has settled, and later parts only repeat what it did.
constexpr std::int64_t kMostPartsWritten = 4;

using Successors = std::map<StorageId, StorageId>;

class Accumulation {
 public:
  explicit Accumulation(Change& change)
      : program_(change.program),
        out_(change.out()),
        parts_(std::min(change.asked.parts(), kMostPartsWritten)),
        validation_(program_, out_, change.asked.cuts_validation ? 1 : change.asked.parts()) {}

  void run(const std::vector<Pass>& passes) {
    int next = 0;
    for (size_t i = 0; i < passes.size(); ++i) {
      for (; next < passes[i].end; ++next) copy_first_part(next);
      // The very first pass takes nothing over, and makes what is made only once. So if it is its
      // step's only one, the second is copied instead.
      const size_t model = i == 0 && passes[0].ends_step ? 1 : i;
      const Successors heirs =
          model == 0 ? Successors() : successors(program_, passes[model - 1], passes[model]);
      for (std::int64_t part = 1; part < parts_; ++part) {
        if (model == i) hand_over(heirs);
        copy_later_part(passes[model], heirs);
        if (model != i) hand_over(heirs);
      }
    }
    for (; next < program_.trace().events_size(); ++next) copy_first_part(next);
  }

 private:
  [[nodiscard]] std::vector<TensorUse> gradient_and_parameter(int event) const {
    const pb::Role& role = program_.trace().events(event).role();
    return role.kind() == pb::Role::GRADIENT ? program_.tensors(role.tensors())
                                             : std::vector<TensorUse>();
  }

  // The insides of a view, and the like. They are much of a pass, and one copy of them is enough.
  [[nodiscard]] bool is_idle(int event) const {
    const pb::Event& own = program_.trace().events(event);
    if (!own.has_operator_begin() && !own.has_operator_end()) return false;
    const CallId id = structure_.call_at(event);
    const Call& call = program_.call(id);
    return structure_.only_views(id) && call.op->kind() == pb::Operator::DISPATCHED &&
           !(structure_.is_statement(id) && call.place.phase != pb::BACKWARD) &&
           !call.begin->has_sequence();
  }

  void copy_first_part(int event) {
    validation_.restore(event, out_.copy(event));
    const std::vector<TensorUse> uses = gradient_and_parameter(event);
    if (!uses.empty()) keep(uses);
  }

  void keep(const std::vector<TensorUse>& uses) {
    sums_[address_of(uses.back())] = out_.bound(uses[0]);
    kept_.insert(out_.bound(uses[0].storage));
  }

  void hand_over(const Successors& heirs) {
    for (const auto& [earlier, later] : heirs) out_.bind(earlier, out_.bound(later));
  }

  void copy_later_part(const Pass& pass, const Successors& heirs) {
    std::map<StorageId, int> last_arrivals;  // several gradients may be views of one buffer
    for (int i = pass.backward; i < pass.end; ++i) {
      const std::vector<TensorUse> uses = gradient_and_parameter(i);
      if (!uses.empty()) last_arrivals[uses[0].storage] = i;
    }
    std::set<StorageId> inherited;
    for (const auto& [earlier, later] : heirs) inherited.insert(later);

    // What outlives the pass and is not for the next one to free: the first part's copy stays.
    std::map<StorageId, NewStorage> spare;
    for (int i = pass.begin; i < pass.end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_repeats() || is_idle(i) ||
          (event.has_free() && kept_.contains(out_.bound(StorageId{event.free()}))))
        continue;
      if (const std::vector<TensorUse> uses = gradient_and_parameter(i); !uses.empty()) {
        add_to_sum(uses, last_arrivals[uses[0].storage] == i);
        continue;
      }
      if (const StorageId made = out_.made_by(i); event.has_allocate()) {
        const int freed = program_.allocation(made).free_event;
        if (freed >= pass.end && freed < program_.trace().events_size() &&
            !inherited.contains(made))
          spare[made] = out_.bound(made);
      }
      out_.copy(i);
    }
    for (const auto& [old, first] : spare) {
      if (kept_.contains(out_.bound(old))) continue;
      out_.free(out_.bound(old));
      out_.bind(old, first);
    }
  }

  void add_to_sum(const std::vector<TensorUse>& uses, bool is_last_view) {
    const NewTensor fresh = out_.bound(uses[0]);
    const auto found = sums_.find(address_of(uses.back()));
    if (found == sums_.end() || !out_.is_alive(found->second.storage)) keep(uses);
    const NewTensor& sum = sums_[address_of(uses.back())];
    if (!kept_.contains(fresh.storage)) {
      out_.update("aten::add_", std::array{sum, fresh});
      if (is_last_view) {
        out_.free(fresh.storage);
        out_.bind(uses[0].storage, sum.storage);
      }
    }
    out_.declare(pb::Role::GRADIENT, sum, out_.bound(uses.back()));
  }

  const Program& program_;
  TraceRewriter& out_;
  const CallStructure& structure_ = program_.structure();
  std::int64_t parts_;
  WholeValidation validation_;
  std::map<Address, NewTensor> sums_;  // by parameter
  std::set<NewStorage> kept_;          // all that were ever among them
};

}  // namespace

bool accumulate_gradients(Change& change) {
  const std::int64_t parts = change.asked.parts();
  if (!change.asked.accumulate) return false;
  const pb::Recipe& recipe = change.program.trace().provenance().recipe();
  if (const auto traced = traced_change(recipe, "accumulate").parts(); traced > 1) {
    throw BeyondRewriting("the trace already has --accumulate {}", traced);
  }
  if (parts == 1) return false;
  const std::vector<Pass> passes = change.passes_of_two_steps("--accumulate");
  if (change.program.backward().has_updates()) {
    throw InputError("stepping in backward leaves no gradients to accumulate");
  }
  Accumulation(change).run(passes);
  change.notes.batch_parts *= parts;
  change.describe(DoubtId::kAccumulate,
                  fmt::format("each batch is cut in {} parts, whose gradients are added up; batch "
                              "norm then sees one part at a time",
                              parts));
  return true;
}

}  // namespace vramcast
