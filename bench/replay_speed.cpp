// replay_speed LIBRARY VERSION TRACE
//
// Times the replay and PyTorch's own allocator on the same requests, and prints one line for each
// sequence: its name, its events, and the seconds that each took.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "proto/trace_reader.h"
#include "simulator/replay/replay.h"
#include "tests/allocator/real_allocator.h"

namespace vramcast {
namespace {

using Sequence = std::vector<PlainRequest>;

// A training job's requests, over and over. Whatever it leaves is freed in between.
Sequence repeated_job(const pb::Trace& trace, size_t events) {
  Sequence sequence;
  std::uint32_t slots = 0;
  while (sequence.size() < events) {
    const std::uint32_t before = slots;
    std::set<std::uint32_t> live;
    for (const pb::Event& event : trace.events()) {
      if (event.has_allocate()) {
        sequence.push_back({event.allocate().bytes(), *live.insert(++slots).first});
      } else if (event.has_free()) {
        sequence.push_back({0, live.extract(before + event.free()).value()});
      }
    }
    for (const std::uint32_t slot : live) sequence.push_back({0, slot});
  }
  return sequence;
}

// Sizes that never repeat, freed in no order: the worst for caches and branch prediction.
Sequence random_requests(size_t events) {
  constexpr size_t kLive = 4000;
  std::mt19937_64 random;  // NOLINT(cert-msc51-cpp)
  std::uniform_real_distribution<double> bits(0, 26);
  Sequence sequence;
  std::vector<std::uint32_t> live;
  for (std::uint32_t slots = 0; sequence.size() + live.size() < events || !live.empty();) {
    if (sequence.size() + live.size() < events && random() % (2 * kLive) >= live.size()) {
      sequence.push_back({std::llround(std::exp2(bits(random))), live.emplace_back(++slots)});
    } else {
      std::swap(live[random() % live.size()], live.back());
      sequence.push_back({0, live.back()});
      live.pop_back();
    }
  }
  return sequence;
}

template <typename Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The two take turns, and each keeps its best time.
void compare(const char* name, const Sequence& sequence, RealAllocator& real,
             const AllocatorPlan& plan) {
  MemoryProgram lowered;
  RequestSizes sizes = {.storages = {Bytes()}};
  for (const auto [bytes, slot] : sequence) {
    const auto kind = bytes == 0 ? Instruction::Kind::kFree : Instruction::Kind::kAllocate;
    lowered.instructions.push_back({kind, 0, static_cast<int>(lowered.instructions.size()), slot});
    if (bytes != 0) sizes.storages.emplace_back(bytes);
  }
  std::vector<void*> slots(sizes.storages.size());
  constexpr int kTurns = 5;
  double ours = HUGE_VAL;
  double theirs = HUGE_VAL;
  for (int turn = 0; turn < kTurns; ++turn) {
    ReplayResult result;
    ours = std::min(ours, seconds_of([&] {
                      result = replay({}, lowered, sizes, {kUnlimitedRoom, plan});
                    }));
    theirs = std::min(theirs, seconds_of([&] { real.run(sequence, slots); }));
    if (result.fullest.reserved != real.counters().reserved) {
      throw std::runtime_error("the two did not do the same work");
    }
    real.empty_cache(PoolId::kDefault);
  }
  fmt::print("{} {} {} {}\n", name, sequence.size(), ours, theirs);
}

}  // namespace
}  // namespace vramcast

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments, arguments + count);
  vramcast::RealAllocator& real = vramcast::load_real_allocator(words.at(1).c_str());
  const vramcast::AllocatorPlan plan = {vramcast::allocator_release(words.at(2))};
  const vramcast::LoadedTrace trace(words.at(3));
  for (const size_t events : {500'000, 5'000'000}) {
    vramcast::compare("job", vramcast::repeated_job(*trace, events), real, plan);
    vramcast::compare("random", vramcast::random_requests(events), real, plan);
  }
}
