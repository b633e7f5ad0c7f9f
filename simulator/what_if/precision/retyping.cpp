// Adds autocast to a trace, or takes it out.
//
// The old events are followed in order, and each new storage takes the type that its operator would
// give it from the new types of the arguments. An *owner* is the outermost call on autocast's
// lists. Its arguments are cast before it, and each cast *stands in* for the old tensor within that
// call and within its backward nodes. After the last of those, a node for each cast converts the
// gradient back. A gradient that no such node converts is converted when it reaches a node that
// computes with it. Old frees no longer apply, since a cast is saved in place of its source, so
// OldHolders decides when each storage dies.
//
// It assumes that autocast is around each forward pass and its loss, that every operator takes the
// same path in either type, and that the program's own casts stay as they are.

#include "simulator/what_if/precision/retyping.h"

#include <algorithm>

#include "program/gradient_edges.h"
#include "simulator/batch/dimension_rules.h"
#include "simulator/what_if/precision/type_rules.h"
#include "simulator/workspaces/attention_layout.h"

namespace vramcast {
namespace {

struct CallState {
  CallId owner = CallId::kNone;  // the call on autocast's lists that it is in, or is backward of
  CallId scope = CallId::kNone;  // the engine's, around the node that it is in
  FloatType result = FloatType::kNone;
  bool works = false;         // it launches a kernel, at any depth
  bool left_out = false;      // with all that is in it
  bool hidden = false;        // only its own begin and end are left out
  bool keeps_floats = false;  // in all that it allocates
  int last_node = 0;          // of an owner: the event that ends its backward pass
};

// What goes with an owner.
struct Casts {
  std::vector<StandIn> stand_ins;
  std::vector<StorageId> made_in_backward;
};

// The program's own x.float(), which made nothing while x was a float. One old storage stands for
// both tensors, so the copy is taken to serve until its module ends.
struct Widening {
  StorageId old;
  NewStorage original;
  std::uint32_t module;
  bool used = false;
};

class Retyping {
 public:
  Retyping(const Program& program, TraceRewriter& out, FloatType added, FloatType removed)
      : program_(program),
        out_(out),
        added_(added),
        removed_(removed),
        states_(program.calls().size()) {
    for (const Declaration& one : program.declarations()) {
      if (one.kind == pb::Role::PARAMETER) weights_[address_of(one.tensor)] = one.tensor.tensor;
    }
    survey();
  }

  void run() {
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      if (program_.trace().events(i).has_thread()) continue;
      out_.pin_thread(out_.thread_of(i));
      follow(i);
    }
  }

 private:
  CallState& state(CallId id) { return states_[static_cast<size_t>(id)]; }

  // Gradients are on in the backward pass only while a checkpoint is recomputed.
  bool is_in_region(const Call& call) const {
    if (added_ == FloatType::kNone) return call.begin->autocast_type() != 0;
    return call.place.phase == pb::FORWARD ||
           (call.place.phase == pb::BACKWARD && call.begin->grad_enabled());
  }

  void survey() {
    for (size_t id = 1; id < states_.size(); ++id) {
      const Call& call = program_.calls()[id];
      CallState& own = states_[id];
      CallState& parent = state(call.place.call);
      next_sequence_ = std::max(next_sequence_, call.begin->sequence() + 1);
      own.scope = call.is(Trait::kTask) ? CallId(id) : parent.scope;
      own.owner = parent.owner;
      if (call.op->kind() == pb::Operator::BACKWARD_NODE && own.scope != CallId::kNone) {
        own.owner = parent.owner = state(call.forward).owner;
        state(own.owner).last_node = program_.call(own.scope).end_event;
      } else if (call.facts->cast_policy != CastPolicy::kNone && is_in_region(call) &&
                 (own.owner == CallId::kNone || own.owner < own.scope)) {
        own.owner = CallId(id);
      }
    }
    for (size_t id = states_.size() - 1; id > 0; --id) {
      states_[id].works |= program_.calls()[id].launches;
      state(program_.calls()[id].place.call).works |= states_[id].works;
    }
  }

  StandIns stand_ins(CallId id) {
    const CallState& own = state(id);
    for (const CallId key : {own.owner > own.scope ? CallId::kNone : own.scope, own.owner}) {
      if (const auto found = casts_.find(key); found != casts_.end())
        return found->second.stand_ins;
    }
    return {};
  }

  void follow(int i) {
    const pb::Event& event = program_.trace().events(i);
    const CallId open = program_.place(i).call;
    if (event.has_operator_begin()) return begin(i, CallId(++calls_));
    if (event.has_free() || event.has_unheld()) {
      const auto gone = StorageId{event.has_free() ? event.free() : event.unheld()};
      end_widenings([&](const Widening& one) { return one.old == gone; });
    }
    if (holders_.follow(i) || state(open).left_out) return;
    if (event.has_operator_end()) return end(i, open);
    if (event.has_allocate()) return allocate(i, open);
    if (event.has_phase() && (added_ != FloatType::kNone)) leave_region();

    pb::Event& made = out_.copy(i);
    const auto map = [&](const pb::Operands& old) {
      return storages_.operands(old, stand_ins(open));
    };
    if (event.has_saved()) {
      *made.mutable_saved()->mutable_tensor() = map(event.saved().tensor());
      holders_.replace_save(i, counts_.count(made));
    } else if (event.has_role()) {
      *made.mutable_role()->mutable_tensors() = map(event.role().tensors());
    } else if (event.has_module_begin()) {
      *made.mutable_module_begin()->mutable_arguments() = map(event.module_begin().arguments());
    } else if (event.has_module_end()) {
      *made.mutable_module_end() = map(event.module_end());
      end_widenings([&](const Widening& one) { return one.module == program_.place(i).module; });
    } else if (event.library_call().convolution() != 0) {
      if (const auto input = rules_.first_float(program_.call(open).begin->arguments())) {
        retype_convolution(out_, *made.mutable_library_call(),
                           storages_.new_type(*input, stand_ins(open)));
      }
    }
  }

  void allocate(int i, CallId open) {
    const StorageId storage = out_.made_by(i);
    const auto like = StorageId{program_.trace().events(i).allocate().like()};
    const CallState& own = state(open);
    FloatType type = storages_.old_type(storage);
    if (like != StorageId::kNone && open == CallId::kNone) {
      const FloatType counterpart = storages_.type_of(out_.bound(like));
      if (type == storages_.old_type(like) && counterpart != FloatType::kNone) type = counterpart;
    } else if (!own.keeps_floats) {
      const bool is_under_autocast = own.owner != CallId::kNone || own.scope != CallId::kNone ||
                                     is_in_region(program_.call(open));
      type = rules_.allocated_type(storage, stand_ins(open),
                                   is_under_autocast ? removed_ : FloatType::kNone);
    }
    storages_.allocate(i, type);
    // Only the memory-efficient kernel takes floats.
    if (type == FloatType::kFloat && std::ranges::binary_search(copied_outputs_, storage)) {
      pb::Allocate& request = out_.request_of(out_.bound(storage));
      request.set_bytes(2 * request.bytes());
    }
    if (const auto found = casts_.find(own.owner); found != casts_.end() && own.owner < own.scope) {
      found->second.made_in_backward.push_back(storage);
    }
  }

  void begin(int i, CallId id) {
    const Call& call = program_.call(id);
    CallState& own = state(id);
    own.left_out = state(call.place.call).left_out || leaves_out_cast(id);
    // The math backend works in floats, whatever it is given.
    own.keeps_floats = added_ != FloatType::kNone &&
                       (state(call.place.call).keeps_floats || call.is(Trait::kMathAttention) ||
                        (own.owner == id && rules_.returns_floats(call, call.facts->cast_policy)));
    own.hidden = is_node_of_no_cast(id);
    if (own.left_out || own.hidden) return;
    if (own.scope == id) convert_gradients(id);
    if (own.owner == id && added_ != FloatType::kNone) cast_arguments(i, id);
    if (own.works && !widenings_.empty()) note_uses(call);
    const bool is_shielded = own.owner != CallId::kNone && own.owner > own.scope &&
                             (own.owner != id || casts_.contains(id));
    write_begin(i, stand_ins(id), is_in_region(call) && !is_shielded);
    if (call.is(Trait::kMayConvert) && !own.works && rules_.states_type(call)) widen(call);
  }

  pb::OperatorBegin& write_begin(int i, StandIns stand_ins, bool under_autocast) {
    pb::OperatorBegin& made = *out_.copy(i).mutable_operator_begin();
    *made.mutable_arguments() =
        storages_.operands(program_.trace().events(i).operator_begin().arguments(), stand_ins);
    made.set_autocast_type(
        under_autocast && added_ != FloatType::kNone ? out_.string(name_of(added_)) : 0);
    return made;
  }

  void end(int i, CallId id) {
    const Call& call = program_.call(id);
    CallState& own = state(id);
    if (own.hidden) return;
    const pb::Operands results = storages_.operands(*call.results, stand_ins(id));
    *out_.copy(i).mutable_operator_end()->mutable_results() = results;
    if (call.begin->has_sequence()) {
      const std::optional<TensorUse> result = rules_.first_float(*call.results);
      if (result) own.result = storages_.new_type(*result, stand_ins(id));
    }
    if (own.owner == id && casts_.contains(id)) {
      *out_.add().mutable_operator_end()->mutable_results() = results;
      for (const StandIn& one : casts_[id].stand_ins) counts_.unpin(one.cast);
    }
    if (own.scope != id) return;
    for (const NewStorage cast : borrowed_[id]) counts_.unpin(cast);
    borrowed_.erase(id);
    casts_.erase(id);
    if (state(own.owner).last_node == i) run_nodes_of_casts(own.owner);
  }

  // Autocast calls the operator again from within, on casts that it makes from the last argument
  // to the first. It keeps those of whole weights until the region ends.
  void cast_arguments(int i, CallId id) {
    const Call& call = program_.call(id);
    const FloatType type = rules_.argument_type(call, call.facts->cast_policy, added_);
    std::vector<TensorUse> uses = program_.tensors(call.begin->arguments());
    std::erase_if(uses, [&](const TensorUse& use) {
      const FloatType now = storages_.new_type(use);
      return now == FloatType::kNone || now == FloatType::kDouble || now == type ||
             use.storage == StorageId::kNone;
    });
    if (type == FloatType::kNone || uses.empty()) return;
    write_begin(i, {}, true).clear_sequence();
    for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
      const Address key = address_of(*use);
      const auto weight = weights_.find(key);
      const bool is_cached = is_half(type) && use->tensor->requires_grad() &&
                             weight != weights_.end() && same_sizes(*weight->second, *use->tensor);
      StandIn made = {*use, is_cached ? cache_[key] : NewStorage::kNone};
      if (made.cast == NewStorage::kNone) {
        if (use->tensor->requires_grad() && call.begin->grad_enabled())
          made.sequence = next_sequence_++;
        made.cast = storages_.cast(*use, type, made.sequence);
        if (is_cached) cache_[key] = made.cast;
      }
      if (is_cached) counts_.take_over(made.cast);
      casts_[id].stand_ins.push_back(made);
    }
  }

  void leave_region() {
    end_widenings([](const Widening&) { return true; });
    for (const auto& [weight, cast] : std::exchange(cache_, {})) counts_.unpin(cast);
  }

  // A cast's gradient is among what the owner's nodes have left alive.
  void run_nodes_of_casts(CallId owner) {
    const auto found = casts_.find(owner);
    if (found == casts_.end()) return;
    auto& [stand_ins, gradients] = found->second;
    for (auto one = stand_ins.rbegin(); one != stand_ins.rend(); ++one) {
      const auto gradient = std::ranges::find_if(gradients, [&](StorageId made) {
        return holders_.is_held(made) && storages_.old_type(made) != FloatType::kNone &&
               program_.edges().is_gradient_of({storages_.shape_of(made), made, 0}, one->old);
      });
      if (!one->sequence || gradient == gradients.end()) continue;
      const TensorUse use = {storages_.shape_of(*gradient), *gradient, 0};
      gradients.erase(gradient);
      const NewTensor incoming = storages_.tensor(use);
      begin_node(std::string(kTaskPrefix) + "ToCopyBackward0", {}, pb::Operator::SCOPE,
                 *one->sequence);
      begin_node("ToCopyBackward0", {&incoming, 1}, pb::Operator::BACKWARD_NODE, *one->sequence);
      const NewStorage cast =
          storages_.cast(use, is_half(storages_.type_of(one->cast)) ? FloatType::kFloat : added_);
      out_.end_operator({});
      replace(use.storage, cast);
      out_.end_operator({});
    }
    casts_.erase(found);
  }

  void begin_node(std::string_view name, std::span<const NewTensor> gradients,
                  pb::Operator::Kind kind, std::int64_t sequence) {
    out_.begin_operator(name, gradients, kind);
    out_.trace().mutable_events()->rbegin()->mutable_operator_begin()->set_sequence(sequence);
  }

  void replace(StorageId old, NewStorage cast) {
    holders_.adopt(old, cast);
    counts_.unpin(cast);
  }

  // A node is given gradients of the type that its forward operator returned.
  void convert_gradients(CallId scope) {
    const auto next = static_cast<size_t>(scope) + 1;
    if (next == states_.size() || program_.calls()[next].place.call != scope) return;
    const Call& node = program_.calls()[next];
    const bool is_leaf = node.is(Trait::kStoresGradient);
    if (!is_leaf && !state(scope).works) return;
    for (const TensorUse& use : program_.tensors(node.begin->arguments())) {
      const FloatType now = storages_.new_type(use);
      const FloatType wanted =
          is_leaf ? storages_.old_type(*use.tensor) : state(node.forward).result;
      if (wanted == now || wanted == FloatType::kNone || now == FloatType::kNone ||
          !holders_.is_held(use.storage)) {
        continue;
      }
      const NewStorage cast = storages_.cast(use, wanted);
      if (is_leaf || program_.allocation(use.storage).free_event < program_.call(scope).end_event) {
        replace(use.storage, cast);
        continue;
      }
      // Another node is still to be given the same gradient.
      if (!casts_.contains(scope)) {
        const StandIns inherited = stand_ins(scope);
        casts_[scope].stand_ins.assign(inherited.begin(), inherited.end());
      }
      casts_[scope].stand_ins.push_back({use, cast});
      borrowed_[scope].push_back(cast);
    }
  }

  bool leaves_out_cast(CallId id) {
    const Call& call = program_.call(id);
    if (!call.is(Trait::kConverts)) return false;
    const std::optional<TensorUse> source = rules_.first_float(call.begin->arguments());
    const std::optional<TensorUse> result = rules_.first_float(*call.results);
    if (!source || !result || source->tensor->device() != result->tensor->device()) return false;
    FloatType type = storages_.old_type(*result->tensor);
    if (type == storages_.old_type(*source->tensor)) return false;
    const CallState& own = state(id);
    const CallId caller = program_.call(call.place.call).place.call;
    const bool is_autocasts = removed_ != FloatType::kNone && caller != CallId::kNone &&
                              (caller == own.owner || state(caller).hidden);
    if (type == removed_ &&
        (is_in_region(call) || own.scope != CallId::kNone || own.owner != CallId::kNone)) {
      type = FloatType::kFloat;
    }
    if (!is_autocasts && type != storages_.new_type(*source, stand_ins(id))) return false;
    storages_.alias(*result, *source, stand_ins(id));
    return true;
  }

  // The engine's scope stays if it also adds the gradient to another.
  bool is_node_of_no_cast(CallId id) {
    const auto index = static_cast<size_t>(id);
    if (state(id).scope != id) return state(program_.call(id).forward).left_out;
    if (index + 1 == states_.size()) return false;
    const Call& node = program_.calls()[index + 1];
    return node.place.call == id && state(node.forward).left_out &&
           !program_.trace()
                .events(std::min(node.end_event + 1, program_.trace().events_size() - 1))
                .has_operator_begin();
  }

  void widen(const Call& call) {
    const std::optional<TensorUse> use = rules_.first_float(call.begin->arguments());
    if (!use || !holders_.is_held(use->storage) || !is_half(storages_.new_type(*use)) ||
        storages_.old_type(*use->tensor) != FloatType::kFloat) {
      return;
    }
    // The copy of a part cannot stand for the whole.
    if (element_count(*use->tensor) != element_count(*storages_.shape_of(use->storage))) return;
    widenings_.push_back({use->storage, out_.bound(use->storage), call.place.module});
    counts_.take_over(out_.bound(use->storage));
    replace(use->storage, storages_.cast(*use, FloatType::kFloat));
  }

  void note_uses(const Call& call) {
    for (Widening& one : widenings_) {
      one.used |= std::ranges::count(call.begin->arguments().storages(), index_of(one.old)) > 0;
    }
  }

  // A copy that nothing has used yet is what the module returns.
  void end_widenings(const auto& ends) {
    std::erase_if(widenings_, [&](const Widening& one) {
      if (!ends(one)) return false;
      if (one.used) holders_.adopt(one.old, one.original);
      counts_.unpin(one.original);
      return true;
    });
  }

  const Program& program_;
  TraceRewriter& out_;
  FloatType added_, removed_;
  ReferenceCounts counts_{out_};
  OldHolders holders_{program_, out_, counts_};
  RetypedStorages storages_{program_, out_, counts_, holders_};
  TypeRules rules_{program_, storages_};
  std::vector<CallState> states_;
  std::vector<StorageId> copied_outputs_ = outputs_copied_from_efficient_attention(program_);
  std::unordered_map<CallId, Casts> casts_;                       // by owner, or by scope
  std::unordered_map<CallId, std::vector<NewStorage>> borrowed_;  // by scope
  std::map<Address, const pb::Tensor*> weights_;
  std::map<Address, NewStorage> cache_;
  std::vector<Widening> widenings_;
  std::uint32_t calls_ = 0;
  std::int64_t next_sequence_ = 0;
};

}  // namespace

void retype(const Program& program, TraceRewriter& out, FloatType added, FloatType removed) {
  Retyping(program, out, added, removed).run();
}

}  // namespace vramcast
