// What an operator gives when its inputs are not all known. docs/values.md states these rules.

#include <ATen/ops/count_nonzero.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/unique_dim.h>

#include <cmath>

#include "tracer/probe/made_up_values.h"
#include "tracer/probe/phase.h"
#include "tracer/probe/shadow.h"

namespace vramcast::probe {
namespace {

bool is_mask(const at::Tensor& tensor) { return tensor.scalar_type() == at::kBool; }

// Autograd's formulas and optimizers compare whole tensors all the time, and never look.
bool is_worth_making_up(const at::Tensor& tensor) {
  constexpr std::int64_t kMostWhileUpdating = 1024;
  return is_small(tensor) && (!is_updating() || tensor.numel() <= kMostWhileUpdating);
}

bool is_infinite(const c10::IValue& value) {
  return value.isDouble() && std::isinf(value.toDouble());
}

// Accuracy, and the checks for NaN and infinity, must not be bounded as a selection is: that would
// make every answer right and every value bad.
bool is_no_selection(OperatorInfo::Purpose purpose, Values arguments) {
  if (purpose != OperatorInfo::Purpose::kMatch) return purpose == OperatorInfo::Purpose::kFindNan;
  const c10::IValue& other = arguments[1];
  return is_infinite(other) || (other.isTensor() && other.toTensor().numel() > 1 &&
                                other.toTensor().sizes() == arguments[0].toTensor().sizes());
}

std::optional<std::int64_t> dimension_of(const OperatorInfo& op, Values arguments) {
  const c10::IValue dimension = op.argument(arguments, "dim");
  return dimension.isInt() ? std::optional(dimension.toInt()) : std::nullopt;
}

}  // namespace

void ShadowedCall::prepare_guess(Values arguments) {
  if (inputs_ == Contents::kMarked && !op_.keeps_marks) inputs_ = Contents::kUndecided;
  const bool casts_to_mask = op_.treatment == Treatment::kCopy &&
                             is_mask(arguments[0].toTensor()) && !is_mask(arguments[1].toTensor());
  if (casts_to_mask &&
      (arguments[1].toTensor().is_floating_point() || inputs_ > Contents::kGuessed)) {
    // A lone number that has a value is a condition, which selects nothing.
    if (arguments[1].toTensor().numel() > 1 || !has_values(inputs_)) fill_ = 1;
    outcome_ = Contents::kUndecided;
  }
  if (op_.purpose == Purpose::kOther || !arguments[0].isTensor() ||
      !is_plain(arguments[0].toTensor()))
    return;
  const HostScope scope;
  const at::Tensor& self = arguments[0].toTensor();
  switch (op_.purpose) {
    case Purpose::kAll:
      // Programs assert this, and a check that fails would end them.
      if (inputs_ > Contents::kGuessed && self.numel() > 1) fill_ = 1;
      [[fallthrough]];
    case Purpose::kCompare:
    case Purpose::kMatch:
    case Purpose::kFindNan:
    case Purpose::kAny:
      return prepare_predicate(arguments);
    case Purpose::kMark:
      return prepare_marking(arguments);
    case Purpose::kUnite:
      return prepare_union(arguments);
    case Purpose::kAddUp:
      return prepare_sum(self);
    case Purpose::kSelect:
    case Purpose::kRank:
      return prepare_choice(arguments);
    case Purpose::kRepeat:
    case Purpose::kHistogram:
      if (has_values(contents_of(self)) || !is_small(self)) return;
      host_view(self).fill_(op_.purpose == Purpose::kRepeat ? 1 : 0);
      Region(self).now_holds(Contents::kUndecided);
      inputs_ = Contents::kKnown;
      return survey(arguments);
    default:
      return;
  }
}

void ShadowedCall::prepare_sum(const at::Tensor& self) {
  if (!is_mask(self) || contents_of(self) == Contents::kMarked) return;
  bound_mask(self);
  if (!has_values(inputs_) && op_.name != "aten::cumsum" && !is_updating()) {
    added_up_ = inputs_ == Contents::kNoneTrue ? 0 : self.numel();
    fill_ = 0;
  }
}

void ShadowedCall::prepare_choice(Values arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const auto dimension = op_.name == "aten::multinomial" ? -1 : dimension_of(op_, arguments);
  const c10::IValue falling =
      op_.argument(arguments, op_.name == "aten::topk" ? "largest" : "descending");
  if (inputs_ != Contents::kKnown) outcome_ = Contents::kGuessed;
  if (self.numel() == 0 || current_phase == Phase::kBackward) return;
  choice_ = {dimension && self.dim() > 0 ? self.size(*dimension) : self.numel(),
             op_.purpose == Purpose::kRank ? dimension : std::nullopt,
             falling.isBool() && falling.toBool()};
}

void ShadowedCall::prepare_predicate(Values arguments) {
  if (fill_) return;
  bool worth_it = true;
  bool of_floats = false;
  std::vector<at::Tensor> missing;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      const Contents contents = op_.overwrites(i) ? Contents::kKnown : contents_of(tensor);
      of_floats |= contents != Contents::kKnown && tensor.is_floating_point();
      if (has_values(contents)) return;
      // A mask without values has lost what it meant, so there is nothing to make up.
      worth_it = worth_it && is_plain(tensor) && is_worth_making_up(tensor) && !is_mask(tensor);
      missing.push_back(tensor);
    });
  }
  if (worth_it && small_) {
    for (const at::Tensor& tensor : missing) make_up(tensor);
    inputs_ = of_floats || !missing.empty() ? Contents::kUndecided : inputs_;
    if (is_no_selection(op_.purpose, arguments)) outcome_ = std::min(inputs_, Contents::kGuessed);
    return;
  }
  if (op_.purpose == Purpose::kAll || op_.purpose == Purpose::kAny) {
    const at::Tensor& self = arguments[0].toTensor();
    fill_ =
        op_.purpose == Purpose::kAll || inputs_ == Contents::kSomeTrue || self.is_floating_point();
  } else if (written_.empty() && !is_updating()) {
    CpuTwin sample = CpuTwin::on_samples(op_, arguments);
    if (!sample.run()) return;
    const bool some = sample.results()[0].toTensor().any().item<bool>();
    outcome_ = some ? Contents::kSomeTrue : Contents::kNoneTrue;
    small_ = false;
  }
}

// Samplers, as in a detector's heads, mark a fixed number of places in an empty mask. Which places
// they draw is a guess, but not how many.
void ShadowedCall::prepare_marking(Values arguments) {
  const at::Tensor& mask = arguments[0].toTensor();
  std::vector<at::Tensor> indices;
  for_each_tensor(arguments[op_.name == "aten::index_fill_" ? 2 : 1],
                  [&](const at::Tensor& one) { indices.push_back(one); });
  const c10::IValue& mark = op_.name == "aten::index_fill_" ? arguments[3] : arguments[2];
  if (inputs_ != Contents::kUndecided || mask.dim() != 1 || mask.is_floating_point() ||
      indices.size() != 1 || is_mask(indices[0]) || contents_of(mask) != Contents::kKnown ||
      host_view(mask).any().item<bool>() ||
      (mark.isTensor() &&
       (mark.toTensor().numel() != 1 || contents_of(mark.toTensor()) != Contents::kKnown))) {
    return;
  }
  marks_ = std::min(indices[0].numel(), mask.numel());
  outcome_ = Contents::kMarked;
}

// The marks of two such masks are taken not to overlap.
void ShadowedCall::prepare_union(Values arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const bool both_marked = arguments[1].isTensor() && contents_of(self) == Contents::kMarked &&
                           contents_of(arguments[1].toTensor()) == Contents::kMarked;
  if (!both_marked) return;
  const at::Tensor count =
      at::count_nonzero(host_view(self)) + at::count_nonzero(host_view(arguments[1].toTensor()));
  marks_ = count.item<std::int64_t>();
  outcome_ = Contents::kMarked;
}

void ShadowedCall::complete_marks(const at::Tensor& mask) const {
  const HostScope scope;
  const at::Tensor view = host_view(mask);
  const at::Tensor unmarked = view.logical_not();
  const std::int64_t missing = *marks_ - at::count_nonzero(view).item<std::int64_t>();
  view.masked_fill_(
      unmarked.logical_and(unmarked.flatten().cumsum(0).le(missing).view(view.sizes())), 1);
}

// A mask that selects anything is taken to select everything, from the first time that it is
// counted, so that all later counts of it agree.
void ShadowedCall::bound_mask(const at::Tensor& mask) {
  if (!is_mask(mask) || inputs_ != Contents::kUndecided) return;
  const at::Tensor view = host_view(mask);
  if (view.any().item<bool>()) view.fill_(true);
}

void ShadowedCall::prepare_count(Values arguments) {
  const HostScope scope;
  const at::Tensor& self = arguments[0].toTensor();
  if (op_.purpose == Purpose::kCoalesce) return count_coalesced(self);
  if (!is_plain(self)) return;
  if (op_.purpose == Purpose::kUnique) return count_distinct(arguments);
  if (op_.purpose == Purpose::kEqual) {
    const bool computed = inputs_ <= Contents::kGuessed && twin_ && twin_->run();
    count_ = !computed || twin_->results()[0].toBool() ? 1 : 0;
    if (!computed || inputs_ != Contents::kKnown) log(static_cast<double>(*count_));
  }
  if (op_.purpose == Purpose::kSuppress) {
    if (inputs_ != Contents::kKnown) twin_.reset();
    if (twin_ && twin_->run()) count_ = twin_->results()[0].toTensor().numel();
  }
  if (op_.purpose == Purpose::kNonzero) count_nonzero(arguments);
}

void ShadowedCall::count_nonzero(Values arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  for (const ShadowedCall* call = outer_; call != nullptr; call = call->outer_) {
    if (call->op_.purpose != Purpose::kSuppress || !call->count_) continue;
    count_ = call->count_;
    return;
  }
  if (inputs_ == Contents::kKnown ||
      (contents_of(self) <= Contents::kMarked && !self.is_floating_point())) {
    count_ = at::count_nonzero(host_view(self)).item<std::int64_t>();
  } else {
    if (const std::int64_t one_in = Region(self).marks_one_in(); one_in > 1) {
      count_ = (self.numel() + one_in - 1) / one_in;
      return log(static_cast<double>(*count_));
    }
    count_ = self.numel();  // the most memory that it could take
    if (is_mask(self) && is_small(self)) {
      host_view(self).fill_(true);
      Region(self).now_holds(Contents::kUndecided);
    }
    inputs_ = Contents::kUndecided;
    small_ = true;  // unless the result is not
    twin_.emplace(op_, arguments).replace_argument(0, at::ones({}, at::kBool).expand(self.sizes()));
  }
  if (inputs_ != Contents::kKnown) log(static_cast<double>(*count_));
}

void ShadowedCall::count_distinct(Values arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const std::optional<std::int64_t> dimension = dimension_of(op_, arguments);
  if (self.numel() == 0) return;
  if (inputs_ > Contents::kGuessed) twin_.reset();
  const bool computed = twin_ && twin_->run();
  const at::Tensor& distinct = computed ? twin_->results()[0].toTensor() : self;
  count_ = dimension ? distinct.size(*dimension) : distinct.numel();
  // For a mask, the kernel counts the true elements instead.
  if (is_mask(self) && op_.name.starts_with("aten::_unique")) {
    count_ = computed ? at::count_nonzero(host_view(self)).item<std::int64_t>() : 1;
  }
  if (!computed || inputs_ != Contents::kKnown) log(static_cast<double>(*count_));
}

// The indices of a sparse gradient are known, though its values are not.
void ShadowedCall::count_coalesced(const at::Tensor& sparse) {
  const at::Tensor indices = sparse_parts(sparse).first;
  const Contents contents = contents_of(indices);
  count_ = indices.size(1);
  if (contents <= Contents::kGuessed) {
    coalesced_indices_ = std::get<0>(at::unique_dim(host_view(indices), 1));
    count_ = coalesced_indices_.size(1);
    if (!twin_) outcome_ = contents;
  }
  if (contents != Contents::kKnown) log(static_cast<double>(*count_));
}

bool ShadowedCall::finish_guess(Values results) {
  const bool has_twin = twin_ && small_;
  const bool is_hint = outcome_ && !has_values(*outcome_);
  if (has_twin || !(fill_ || choice_ || is_hint || coalesced_indices_.defined())) return false;
  const HostScope scope;
  for (const Region& region : written_) settle(region, is_hint ? *outcome_ : Contents::kUnknown);
  const at::Tensor& first = results.front().toTensor();
  const at::Tensor& last = results.back().toTensor();
  if (coalesced_indices_.defined()) {
    const at::Tensor indices = sparse_parts(first).first;
    host_view(indices).copy_(coalesced_indices_);
    settle(Region(indices), outcome_.value_or(Contents::kGuessed));
  }
  if (is_hint || !is_plain(last) || !is_small(last) || last.numel() == 0) return true;
  if (fill_) {
    host_view(last).fill_(*fill_ + added_up_ / last.numel());
    settle(Region(last),
           outcome_.value_or(added_up_ > 0 ? Contents::kUndecided : Contents::kGuessed));
  } else if (choice_) {
    spread_indices(host_view(last), choice_->count, choice_->dimension);
    settle(Region(last), Contents::kGuessed);
    if (first.is_floating_point() && is_small(first)) {
      ranked_values(host_view(first), choice_->dimension, choice_->descending);
      settle(Region(first), Contents::kGuessed);
    }
  }
  return true;
}

}  // namespace vramcast::probe
