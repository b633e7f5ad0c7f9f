// The host runs ahead of the GPUs until it has to wait for one. A kernel does not wait for another
// stream's, but the GPU takes as long as both together; copies and collectives run beside kernels.

#include "simulator/timing/timeline.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace vramcast {
namespace {

// The first starts on idle GPUs, and leaves the host as far ahead as it will ever usefully be.
constexpr int kWarmUpSteps = 2;

class Clocks {
 public:
  Clocks(const StepProgram& lowered, std::span<const KernelTime> times)
      : lowered_(lowered), times_(times) {}

  Timeline run_step() {
    const double start = end_;
    totals_ = {};
    for (auto& [number, device] : devices_) device.busy = {};
    for (const Command& command : lowered_.commands) run(command);
    ordinals_before_ += lowered_.ordinals;
    end_ = std::max(end_, host_);
    totals_.step = end_ - start;
    for (const auto& [number, device] : devices_) {
      if (device.busy.total() > totals_.kernels.total()) totals_.kernels = device.busy;
    }
    return totals_;
  }

 private:
  struct Stream {
    double ready = 0;
    std::vector<std::pair<std::int64_t, double>> history;  // of `ready`, by ordinal
  };
  struct Device {
    std::map<std::uint32_t, Stream> streams;
    double kernels_end = 0, copies_end = 0, collectives_end = 0;
    double last_join = 0;
    KernelTime busy;
  };

  void run(const Command& command) {
    const bool is_replayed = replayed_ > 0;
    if (is_replayed) --replayed_;
    switch (command.kind) {
      case Command::Kind::kOperators:
        return work_on_host(command.count * constants_.operator_call);
      case Command::Kind::kGraph:
        replayed_ = command.count;
        return work_on_host(constants_.launch);
      case Command::Kind::kWait:
        return wait(command);
      case Command::Kind::kJoin:
        return join();
      default:
        return launch(command, is_replayed);
    }
  }

  void work_on_host(double seconds) {
    host_ += seconds;
    totals_.host += seconds;
  }

  void launch(const Command& command, bool is_replayed) {
    const Task& task = lowered_.tasks[command.task];
    const auto kernels = static_cast<double>(task.kernels);
    KernelTime time = times_[command.task].times(1 / kernels);
    const double launches = std::max(time.launches / kernels, 1.0);
    if (!is_replayed) {
      work_on_host(launches * constants_.launch);
      time.overhead += launches * constants_.kernel_gap;
    }
    Device& device = devices_[command.device];
    if (command.kind != Command::Kind::kLaunch) {
      const double after =
          command.kind == Command::Kind::kGather ? device.last_join : device.kernels_end;
      occupy(device.collectives_end, after, time);
      totals_.collectives += time.total();
      return;
    }
    Stream& stream = device.streams[command.stream.value_or(0)];
    if (task.kind == Task::Kind::kCollective) {
      stream.ready = occupy(device.collectives_end, stream.ready, time);
      totals_.collectives += time.total();
    } else {
      const double start = std::max({stream.ready, device.last_join, host_});
      const double free = occupy(
          task.kind == Task::Kind::kKernel ? device.kernels_end : device.copies_end, start, time);
      stream.ready = task.kind == Task::Kind::kKernel ? start + time.total() : free;
      device.busy += time;
      if (task.kind == Task::Kind::kPeerCopy) totals_.collectives += time.total();
    }
    stream.history.emplace_back(ordinals_before_ + command.ordinal, stream.ready);
  }

  // Returns when the engine is free again.
  double occupy(double& engine, double after, const KernelTime& time) {
    engine = std::max({engine, after, host_}) + time.total();
    end_ = std::max(end_, engine);
    return engine;
  }

  void join() {
    double done = 0;
    for (const auto& [number, device] : devices_) done = std::max(done, device.collectives_end);
    for (auto& [number, device] : devices_) {
      device.last_join = device.kernels_end = std::max(device.kernels_end, done);
    }
  }

  [[nodiscard]] double awaited(const Stream& stream, const Command& wait) const {
    if (wait.count == 0) return stream.ready;
    const auto later = std::ranges::upper_bound(
        stream.history, std::pair(ordinals_before_ + wait.ordinal - wait.count, HUGE_VAL));
    return later == stream.history.begin() ? 0 : std::prev(later)->second;
  }

  // A trace does not say on which device a wait is, so it is taken to be on each.
  void wait(const Command& command) {
    for (auto& [number, device] : devices_) {
      double done = std::max({device.kernels_end, device.copies_end, device.collectives_end});
      if (command.stream) done = awaited(device.streams[*command.stream], command);
      double& waiter = command.waiting ? device.streams[*command.waiting].ready : host_;
      waiter = std::max(waiter, done);
    }
  }

  const StepProgram& lowered_;
  std::span<const KernelTime> times_;
  const KernelConstants& constants_ = kernel_constants();
  std::map<std::int32_t, Device> devices_;
  double host_ = 0, end_ = 0;
  std::int64_t ordinals_before_ = 0;
  std::uint32_t replayed_ = 0;  // commands of a graph that are still to come
  Timeline totals_;
};

Timeline steady(const StepProgram& lowered, std::span<const KernelTime> times) {
  Clocks clocks(lowered, times);
  for (int step = 0; step < kWarmUpSteps; ++step) clocks.run_step();
  return clocks.run_step();
}

// `share` of the way from one to the other, and on past it.
Timeline between(const Timeline& from, const Timeline& to, double share) {
  Timeline line = {from.step + share * (to.step - from.step),
                   from.host + share * (to.host - from.host), from.kernels.times(1 - share),
                   from.collectives + share * (to.collectives - from.collectives)};
  line.kernels += to.kernels.times(share);
  return line;
}

}  // namespace

Timeline run_timeline(const StepProgram& lowered, std::span<const KernelTime> times,
                      std::int64_t more_batches) {
  const Timeline written = steady(lowered, times);
  if (more_batches <= 0) return written;
  const auto more = static_cast<double>(more_batches);
  StepProgram longer = lowered;
  longer.commands = with_another_batch(lowered);
  if (longer.commands.empty())
    return between({}, written, 1 + more / static_cast<double>(lowered.window.batches));
  return between(written, steady(longer, times), more);
}

}  // namespace vramcast
