#include "tracer/probe/guess_log.h"

#include <mutex>
#include <unordered_map>

#include "tracer/probe/operator_hooks.h"

namespace vramcast::probe {
namespace {

// More tokens than most programs generate in one go.
constexpr std::int64_t kMostGuessesAtOneLine = 10'000;
constexpr int kOperatorsWatched = 16;
constexpr std::int64_t kMostLengths = 1024;

std::mutex guesses_mutex;
auto& guesses_by_stack = *new std::unordered_map<std::uint32_t, std::int64_t>;
auto& endless_guessing_handler = *new std::function<void(std::int64_t)>;

struct WatchedLengths {
  std::uint32_t op = 0;
  std::uint32_t stack = 0;
  std::vector<std::int64_t> values;
  int operators_left = 0;
};
thread_local WatchedLengths watched;

bool holds_watched(const c10::IValue& value) {
  if (value.isList()) {
    const auto items = value.toListRef();
    return std::any_of(items.begin(), items.end(), holds_watched);
  }
  return value.isInt() && std::find(watched.values.begin(), watched.values.end(), value.toInt()) !=
                              watched.values.end();
}

}  // namespace

void log_guess(const OperatorInfo& op, double value, bool decides_shape) {
  const std::uint32_t stack = current_stack();
  vramcast_guess(op.trace_id(), stack, value, decides_shape);
  std::unique_lock lock(guesses_mutex);
  if (stack == 0 || ++guesses_by_stack[stack] != kMostGuessesAtOneLine) return;
  lock.unlock();
  if (endless_guessing_handler) endless_guessing_handler(kMostGuessesAtOneLine);
}

void watch_for_lengths(const OperatorInfo& reader, const at::Tensor& host) {
  const bool counts = host.scalar_type() == at::kLong || host.scalar_type() == at::kInt;
  if (!counts || host.numel() > kMostLengths) return;
  const at::Tensor numbers = host.to(at::kLong).contiguous();
  const auto* first = numbers.const_data_ptr<std::int64_t>();
  watched = {
      reader.trace_id(), current_stack(), {first, first + numbers.numel()}, kOperatorsWatched};
  std::erase(watched.values, 1);  // too many lengths are 1 by themselves
}

void check_lengths(const OperatorInfo& op, Values arguments) {
  if (watched.operators_left == 0) return;
  --watched.operators_left;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.takes_length(i) || !holds_watched(arguments[i])) continue;
    watched.operators_left = 0;
    return vramcast_guess(watched.op, watched.stack, static_cast<double>(watched.values[0]), true);
  }
}

void on_endless_guessing(std::function<void(std::int64_t)> handler) {
  endless_guessing_handler = std::move(handler);
}

void note_progress() {
  const std::lock_guard lock(guesses_mutex);
  guesses_by_stack.clear();
}

}  // namespace vramcast::probe
