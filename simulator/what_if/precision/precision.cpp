#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/precision/retyping.h"

namespace vramcast {
namespace {

FloatType type_of(Precision precision) {
  if (precision == Precision::kOff) return FloatType::kNone;
  return precision == Precision::kFp16 ? FloatType::kHalf : FloatType::kBFloat16;
}

const char* flag_of(FloatType type) { return type == FloatType::kHalf ? "fp16" : "bf16"; }

FloatType traced_autocast(const Program& program, const FloatTypes& types) {
  for (const Call& call : program.calls()) {
    const FloatType type = types.named(call.begin->autocast_type());
    if (is_half(type)) return type;
  }
  return FloatType::kNone;
}

void rename(TraceRewriter& out, pb::Values& values, const FloatTypes& types, FloatType from,
            FloatType to) {
  for (pb::Value& value : *values.mutable_items()) {
    if (value.has_list()) rename(out, *value.mutable_list(), types, from, to);
    if (types.of(value.tensor()) == from)
      *value.mutable_tensor() = with_type(out, value.tensor(), to);
  }
}

// The two half types are as wide, and autocast casts the same operators to both.
void exchange_halves(Change& change, const FloatTypes& types, FloatType from, FloatType to) {
  const Program& program = change.program;
  TraceRewriter& out = change.out();
  for (pb::Values& values : *out.trace().mutable_values()) rename(out, values, types, from, to);
  for (int i = 0; i < program.trace().events_size(); ++i) {
    pb::Event& event = out.copy(i);
    if (types.named(event.operator_begin().autocast_type()) == from) {
      event.mutable_operator_begin()->set_autocast_type(out.string(name_of(to)));
    }
    if (event.library_call().convolution() == 0) continue;
    const auto inputs = program.tensors(program.call(program.place(i).call).begin->arguments());
    if (!inputs.empty() && types.of(*inputs[0].tensor) == from) {
      retype_convolution(out, *event.mutable_library_call(), to);
    }
  }
}

// Flash attention takes heads in half precision that the memory-efficient kernel refuses in fp32.
void note_math_attention(Change& change) {
  const Program& program = change.program;
  std::map<std::uint32_t, Bytes> by_step;
  Bytes most;
  Bytes scores;  // which the backend also copies to half precision, for a moment
  for (const Allocation& allocation : program.allocations()) {
    const Place& place = program.place(allocation.event);
    CallId id = place.call;
    while (id != CallId::kNone && !program.call(id).is(Trait::kMathAttention))
      id = program.call(id).place.call;
    if (id == CallId::kNone) continue;
    most = std::max(most, by_step[place.step] += allocation.bytes);
    scores = std::max(scores, allocation.bytes);
  }
  if (most == Bytes()) return;
  change.notes.notes.push_back({{DoubtId::kAmpAttention,
                                 "attention stays on the math backend, though in half precision a "
                                 "fused kernel may take it and need far less",
                                 ErrorBound(scores, most)}});
}

void note_limits(Change& change, bool adds) {
  const Program& program = change.program;
  if (adds) note_math_attention(change);
  if (program.has_operator(Trait::kOfRecurrent)) {
    change.notes.notes.push_back(
        {{DoubtId::kAmpRnn, "cuDNN's recurrent layers keep their traced buffers",
          ErrorBound::unknown()}});
  }
  const bool recomputes = std::ranges::any_of(program.calls(), [](const Call& call) {
    return call.place.phase == pb::BACKWARD && call.begin->grad_enabled() && call.launches;
  });
  if (adds && recomputes) {
    change.notes.notes.push_back(
        {{DoubtId::kAmpRecomputation, "what the program saves while it recomputes is not followed",
          ErrorBound::unknown()}});
  }
}

}  // namespace

bool change_precision(Change& change) {
  if (!change.asked.amp) return false;
  const Program& program = change.program;
  const FloatTypes types(program.trace());
  const FloatType traced = traced_autocast(program, types);
  const FloatType asked = type_of(*change.asked.amp);
  if (traced == asked) return false;
  if (is_half(traced) && is_half(asked)) {
    exchange_halves(change, types, traced, asked);
    change.describe(DoubtId::kAmp, fmt::format("autocast is to {} in place of {}", flag_of(asked),
                                               flag_of(traced)));
    return true;
  }
  if (is_half(asked) && std::ranges::none_of(program.calls(), [](const Call& call) {
        return call.place.phase == pb::FORWARD;
      })) {
    throw InputError(
        "--amp found no forward pass of a module; edit the program, and trace it again");
  }
  if (program.has_operator(Trait::kCompiled)) {
    throw BeyondRewriting("--amp cannot see the types in compiled code");
  }
  retype(program, change.out(), asked, traced);
  change.describe(
      DoubtId::kAmp,
      is_half(asked)
          ? fmt::format("each forward pass and its loss run under autocast to {}", flag_of(asked))
          : fmt::format("the autocast to {} is taken out", flag_of(traced)));
  note_limits(change, is_half(asked));
  return true;
}

}  // namespace vramcast
