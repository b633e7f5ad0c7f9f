#include "simulator/timing/step_program.h"

#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "simulator/timing/kernel_time.h"
#include "simulator/timing/stand_ins.h"

namespace vramcast {
namespace {

Task::Kind task_kind(std::string_view kernel) {
  if (kernel.starts_with("nccl")) return Task::Kind::kCollective;
  if (kernel.starts_with("Memcpy PtoP")) return Task::Kind::kPeerCopy;
  const bool crosses = kernel.starts_with("Memcpy HtoD") || kernel.starts_with("Memcpy DtoH");
  return crosses ? Task::Kind::kHostCopy : Task::Kind::kKernel;
}

// These launch a kernel for each gradient, and each is as much work as the others.
bool is_task_of_its_own(std::string_view kernel) {
  return kernel.find("conv_depthwise") != std::string_view::npos ||
         kernel.starts_with("cudnnRNNBackward");
}

class StepLowering {
 public:
  StepLowering(const Program& program, const StepWindow& window)
      : program_(program), trace_(program.trace()) {
    lowered_.window = window;
  }

  StepProgram run() && {
    for (int i = 0; i < lowered_.window.end; ++i) {
      const pb::Event& event = trace_.events(i);
      const bool is_in_step =
          i >= lowered_.window.begin && program_.place(i).phase != pb::VALIDATION;
      if (event.has_capture()) {
        follow_capture(event.capture(), is_in_step);
      } else if (captured_ != nullptr) {
        if (event.has_phase() && event.phase() == pb::BACKWARD) with_backward_.insert(graph_);
        lower_work(i, *captured_);
      } else if (is_in_step) {
        lower_host(i);
        lower_work(i, lowered_.commands);
      }
    }
    return std::move(lowered_);
  }

 private:
  void follow_capture(const pb::Capture& capture, bool is_in_step) {
    std::vector<Command>& graph = graphs_[capture.graph()];
    if (capture.action() == pb::Capture::BEGIN) graph.clear();
    graph_ = capture.graph();
    if (capture.action() != pb::Capture::REPLAY) {
      captured_ = capture.action() == pb::Capture::BEGIN ? &graph : nullptr;
    } else if (is_in_step && lowered_.commands.size() + graph.size() <= kMostCommands) {
      ++lowered_.ordinals;
      if (with_backward_.contains(capture.graph()))
        lowered_.backward_passes.push_back(lowered_.commands.size());
      add(lowered_.commands,
          {.kind = Command::Kind::kGraph, .count = static_cast<std::uint32_t>(graph.size())});
      for (Command command : graph) {
        command.stream = capture.stream();
        add(lowered_.commands, command);
      }
    }
  }

  void lower_host(int i) {
    const pb::Event& event = trace_.events(i);
    std::vector<Command>& commands = lowered_.commands;
    if (event.has_free() || event.has_kernel()) ++lowered_.ordinals;
    if (event.has_phase() && event.phase() == pb::BACKWARD)
      lowered_.backward_passes.push_back(commands.size());
    if (event.has_operator_begin() || event.has_planned_call()) {
      if (commands.empty() || commands.back().kind != Command::Kind::kOperators) {
        add(commands, {.kind = Command::Kind::kOperators});
      }
      commands.back().count +=
          event.has_planned_call() ? planned_call_operators(event.planned_call()) : 1;
    } else if (event.has_synchronize()) {
      const pb::Synchronize& wait = event.synchronize();
      Command command = {.kind = Command::Kind::kWait, .count = wait.later_events()};
      if (wait.has_stream()) command.stream = wait.stream();
      if (wait.has_waiting_stream()) command.waiting = wait.waiting_stream();
      add(commands, command);
    }
  }

  void lower_work(int i, std::vector<Command>& commands) {
    const pb::Event& event = trace_.events(i);
    const CallId call = program_.place(i).call;
    if (event.has_kernel()) {
      lower_kernel(i, commands);
    } else if (event.library_call().convolution() != 0) {
      open_tasks_.erase(call);
      convolutions_[call] = event.library_call().convolution();
    } else if (event.has_operator_end()) {
      lower_stand_in(call, commands);
      open_tasks_.erase(call);
      convolutions_.erase(call);
    } else if (event.has_phase() && std::exchange(has_collectives_, false)) {
      add(commands, {.kind = Command::Kind::kJoin});
    }
  }

  void lower_kernel(int i, std::vector<Command>& commands) {
    const pb::Kernel& kernel = trace_.events(i).kernel();
    const Place& place = program_.place(i);
    const std::string& name = entry(trace_.strings(), kernel.name());
    const Task::Kind kind = task_kind(name);
    const bool is_profile = trace_.provenance().source() == pb::Provenance::PROFILE;
    // Where no operator ties kernels together, each stands alone.
    const bool stands_alone = is_task_of_its_own(name) || place.call == CallId::kNone ||
                              program_.call(place.call).op->kind() != pb::Operator::DISPATCHED;
    const auto [open, is_new] = open_tasks_.try_emplace(place.call, lowered_.tasks.size());
    if (is_new || kernel.has_collective() || (stands_alone && kind != Task::Kind::kCollective) ||
        lowered_.tasks[open->second].kind != kind) {
      open->second = lowered_.tasks.size();
      lowered_.tasks.push_back({kind, place.call, name, convolutions_[place.call]});
      lowered_.tasks.back().first = &kernel;
    }
    Task& task = lowered_.tasks[open->second];
    ++task.kernels;
    if (kernel.has_nanoseconds()) {
      task.measured = task.measured.value_or(0) + static_cast<double>(kernel.nanoseconds()) / 1e9;
    }
    if (name.starts_with("Memcpy HtoD") && is_loaders(place) && captured_ == nullptr) {
      if (task.kernels == 1) lowered_.input_copies.push_back(open->second);
      return;
    }
    add(commands, {.kind = Command::Kind::kLaunch,
                   .task = open->second,
                   .device = is_profile ? kernel.device() : device_of(program_.call(place.call)),
                   .stream = kernel.stream()});
  }

  // Outside the model, autograd and the optimizer.
  [[nodiscard]] bool is_loaders(const Place& place) const {
    for (CallId id = place.call; id != CallId::kNone; id = program_.call(id).place.call) {
      if (program_.call(id).op->kind() != pb::Operator::DISPATCHED && place.phase == pb::BACKWARD)
        return false;
    }
    return place.module == 0 && place.phase != pb::OPTIMIZER;
  }

  // An operator that a what-if wrote in the place of a collective and the copies around it.
  void lower_stand_in(CallId id, std::vector<Command>& commands) {
    const Call& call = program_.call(id);
    const StandIn* stand_in = stand_in_named(call.op->name());
    if (stand_in == nullptr || call.launches || call.op->kind() != pb::Operator::DISPATCHED) return;
    // One broadcast serves all the devices, each of which has a buffer made for it.
    if (stand_in->name == "Broadcast" && device_of(call) != 1) return;
    const auto add_task = [&](Command::Kind command, Task::Kind kind) {
      add(commands, {.kind = command, .task = lowered_.tasks.size(), .stream = 0});
      lowered_.tasks.push_back(
          {.kind = kind, .call = id, .kernel = stand_in->collective, .kernels = 1});
    };
    if (stand_in->order == StandIn::kTakesUp) add(commands, {.kind = Command::Kind::kJoin});
    if (stand_in->copies > 0) add_task(Command::Kind::kLaunch, Task::Kind::kKernel);
    if (stand_in->collective.empty()) return;
    add_task(stand_in->order == StandIn::kAhead ? Command::Kind::kGather : Command::Kind::kReduce,
             Task::Kind::kCollective);
    if (stand_in->order == StandIn::kBlocking) add(commands, {.kind = Command::Kind::kJoin});
    has_collectives_ = true;
  }

  [[nodiscard]] std::int32_t device_of(const Call& call) const {
    for (const pb::Operands* operands : {call.results, &call.begin->arguments()}) {
      for (const std::uint32_t storage : operands->storages()) {
        if (storage == 0) continue;
        return trace_.events(program_.allocation(StorageId{storage}).event).allocate().device();
      }
    }
    return 0;
  }

  void add(std::vector<Command>& commands, Command command) const {
    command.ordinal = lowered_.ordinals;
    commands.push_back(command);
  }

  // Replays multiply a trace's kernels, so a small file could otherwise fill the memory.
  static constexpr size_t kMostCommands = 10'000'000;

  const Program& program_;
  const pb::Trace& trace_;
  StepProgram lowered_;
  std::map<std::uint64_t, std::vector<Command>> graphs_;
  std::set<std::uint64_t> with_backward_;  // graphs
  std::uint64_t graph_ = 0;                // the latest
  std::vector<Command>* captured_ = nullptr;
  std::unordered_map<CallId, size_t> open_tasks_;
  std::unordered_map<CallId, std::uint32_t> convolutions_;  // the latest that each call ran
  bool has_collectives_ = false;                            // since the phase began
};

}  // namespace

StepProgram step_program(const Program& program, const StepWindow& window) {
  return StepLowering(program, window).run();
}

std::vector<Command> with_another_batch(const StepProgram& lowered) {
  const std::vector<size_t>& passes = lowered.backward_passes;
  const size_t each = passes.size() / static_cast<size_t>(lowered.window.batches);
  if (lowered.window.batches < 2 || each == 0) return {};
  const auto at = [&](size_t from_end) {
    return lowered.commands.begin() + static_cast<std::ptrdiff_t>(passes[passes.size() - from_end]);
  };
  std::vector<Command> commands(lowered.commands.begin(), at(each));
  commands.insert(commands.end(), at(2 * each), lowered.commands.end());
  return commands;
}

}  // namespace vramcast
