// Flash and cuDNN attention take only half precision, and only from Ampere on. What the
// memory-efficient kernel refuses too is left to the math backend. Each fused call keeps its place
// in autograd's graph, and only its insides change.

#include <functional>
#include <set>

#include "simulator/allocator/allocator_release.h"
#include "simulator/rules.h"
#include "simulator/what_if/attention/math_attention.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/old_holders.h"

namespace vramcast {
namespace {

bool is_bfloat16(const pb::Trace& trace, const pb::Tensor& tensor) {
  return entry(trace.strings(), tensor.type()) == "BFloat16";
}

// Of batch, head, position and feature.
bool is_plain(const TensorUse& use) {
  return use.tensor->strides_size() == 4 && use.storage != StorageId::kNone;
}

// Flash attention is given padded heads, so their width is taken from the program's own call.
bool has_aligned_heads(const Program& program, const Call& call) {
  constexpr std::int64_t kAlignedFloats = 4;
  const std::vector<TensorUse> given =
      program.tensors(program.call(call.place.call).begin->arguments());
  return given.empty() || !is_plain(given[0]) || given[0].tensor->sizes(3) % kAlignedFloats == 0;
}

bool takes_grouped_heads(const pb::Provenance& traced) {
  const AllocatorRelease own = allocator_release(traced.software().pytorch());
  const AllocatorRelease first = allocator_release(rules().efficient_attention_groups_since);
  return std::pair(own.major, own.minor) >= std::pair(first.major, first.minor);
}

bool falls_back(const Program& program, const Call& call, bool is_before_ampere) {
  if (!call.is(Trait::kFusedAttention)) return false;
  const std::vector<TensorUse> inputs = program.tensors(call.begin->arguments());
  if (inputs.size() < 3 || call.results->storages_size() < 2 ||
      !std::all_of(inputs.begin(), inputs.begin() + 3, is_plain))
    return false;
  const pb::Tensor& query = *inputs[0].tensor;
  const bool is_float = query.element_bytes() == sizeof(float);
  if (!is_float && !is_before_ampere) return false;
  const bool is_grouped = query.sizes(1) != inputs[1].tensor->sizes(1);
  return is_bfloat16(program.trace(), query) || (is_float && !has_aligned_heads(program, call)) ||
         (is_grouped && !takes_grouped_heads(program.trace().provenance()));
}

class Fallback {
 public:
  Fallback(Change& change, const std::set<const Call*>& calls)
      : program_(change.program), out_(change.out()), calls_(calls) {}

  void run() {
    std::uint32_t calls = 0;
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_thread()) continue;
      out_.pin_thread(out_.thread_of(i));
      if (event.has_operator_begin()) {
        const Call& call = program_.call(CallId{++calls});
        if (i > replaced_until_ && replace(i, call)) replaced_until_ = call.end_event;
      }
      follow(i);
    }
  }

 private:
  // The fused call's log-sum-exp is saved for its node alone, so it tells which call a backward
  // pass is of, and how long the node lives.
  bool replace(int event, const Call& call) {
    if (call.end_event == program_.trace().events_size()) return false;
    if (calls_.contains(&call)) {
      forward(event, call);
      return true;
    }
    if (!call.is(Trait::kAttentionBackward) || call.results->storages_size() < 3) return false;
    for (const std::uint32_t storage : call.begin->arguments().storages()) {
      const auto found = by_log_sum_.find(StorageId{storage});
      if (found == by_log_sum_.end()) continue;
      backward(event, call, found->second);
      return true;
    }
    return false;
  }

  void forward(int event, const Call& call) {
    const std::vector<TensorUse> inputs = program_.tensors(call.begin->arguments());
    MathAttention math(out_, counts_,
                       {out_.bound(inputs[0]), out_.bound(inputs[1]), out_.bound(inputs[2])},
                       argument(*call.op, program_.arguments(call), "dropout_p").real() > 0);
    const StorageId log_sum{call.results->storages(1)};
    // Under a checkpoint, autograd is seen to save nothing, and yet the node has what it needs.
    const bool saves = !program_.events_of(pb::Event::kSaved, event, call.end_event).empty() ||
                       (call.begin->grad_enabled() && call.place.phase == pb::BACKWARD);
    begin(event, kMathAttention);
    const NewTensor output = math.forward(saves && log_sum != StorageId::kNone);
    end(call, {&output, 1});
    if (log_sum != StorageId::kNone) by_log_sum_.emplace(log_sum, std::move(math));
  }

  void backward(int event, const Call& call, MathAttention& math) {
    begin(event, std::string(kMathAttention) + "_backward");
    end(call, math.backward(out_.bound(program_.first_tensor(call.begin->arguments()))));
  }

  void begin(int event, std::string_view name) {
    const std::uint32_t op = out_.operator_named(name, pb::Operator::DISPATCHED);
    out_.copy(event).mutable_operator_begin()->set_operator_(op);
  }

  // The results take the places of the fused call's.
  void end(const Call& call, std::span<const NewTensor> results) {
    out_.end_operator(results);
    for (int i = 0; const NewTensor& result : results) {
      holders_.adopt(StorageId{call.results->storages(i++)}, result.storage);
      counts_.unpin(result.storage);
    }
  }

  void follow(int i) {
    const pb::Event& event = program_.trace().events(i);
    const bool is_replaced = i <= replaced_until_;
    if (const auto node = by_log_sum_.find(StorageId{event.free()}); node != by_log_sum_.end()) {
      node->second.release();
      by_log_sum_.erase(node);
    }
    if (holders_.follow(i)) return;
    if (is_replaced) return holders_.replace_save(i, {});
    pb::Event& made = out_.copy(i);
    if (event.has_saved()) holders_.replace_save(i, counts_.count(made));
    if (event.has_allocate()) holders_.adopt(out_.made_by(i), out_.bound(out_.made_by(i)));
  }

  const Program& program_;
  TraceRewriter& out_;
  const std::set<const Call*>& calls_;
  ReferenceCounts counts_{out_};
  OldHolders holders_{program_, out_, counts_};
  std::map<StorageId, MathAttention> by_log_sum_;
  int replaced_until_ = -1;
};

// It is emulated there, and cuDNN is not used for it.
void note_bfloat16(Change& change) {
  const Program& program = change.program;
  const bool convolves = std::ranges::any_of(program.calls(), [&](const Call& call) {
    if (!call.is(Trait::kCudnnConvolution)) return false;
    const std::vector<TensorUse> inputs = program.tensors(call.begin->arguments());
    return !inputs.empty() && is_bfloat16(program.trace(), *inputs[0].tensor);
  });
  if (!convolves) return;
  change.notes.notes.push_back({{DoubtId::kBf16,
                                 "the card has no bf16 units, so convolutions may take another "
                                 "path, with other buffers; --amp fp16 has no such doubt",
                                 ErrorBound::unknown()}});
}

}  // namespace

bool change_attention(Change& change) {
  const Program& program = change.program;
  const bool is_old = change.gpu.card.compute_capability < kAmpere;
  const bool was_old = program.trace().provenance().device().compute_capability() < kAmpere;
  // Otherwise the trace shows what such a card really did.
  if (!change.asked.amp && (!is_old || was_old)) return false;
  if (is_old) note_bfloat16(change);
  std::set<const Call*> calls;
  for (const Call& call : program.calls()) {
    if (falls_back(program, call, is_old)) calls.insert(&call);
  }
  if (calls.empty()) return false;
  Fallback(change, calls).run();
  change.describe(DoubtId::kAttention,
                  "in this precision no fused kernel of this card takes the attention, so it runs "
                  "on the math backend, "
                  "which keeps every score");
  return true;
}

}  // namespace vramcast
