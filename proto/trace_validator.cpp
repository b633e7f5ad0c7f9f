#include "proto/trace_validator.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "proto/trace_tables.h"

namespace vramcast {
namespace {

struct Flaw : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool condition, const char* otherwise) {
  if (!condition) throw Flaw(otherwise);
}

bool is_size(std::int64_t number) { return number >= 0 && number <= kLargestSize.count(); }

bool is_address(std::uint64_t address) { return address < std::uint64_t{1} << 60U; }

bool is_time(std::int64_t nanoseconds) {
  return nanoseconds >= 0 && nanoseconds < std::int64_t{1} << 62;
}

bool is_fraction(double number) { return number >= 0 && number <= 1; }

bool is_count(std::int32_t number) {
  return number >= 0 && number <= std::numeric_limits<std::uint16_t>::max();
}

bool is_rank(std::int32_t number) { return number >= 0 && number <= 1 << 24; }

bool is_duration(std::int64_t nanoseconds) {
  constexpr std::int64_t kOneHour = 3'600'000'000'000;
  return nanoseconds >= 0 && nanoseconds <= kOneHour;
}

void check_device(std::int32_t ordinal) {
  constexpr std::int32_t kMostOrdinals = 128;  // PyTorch keeps one in a signed byte
  require(ordinal >= 0 && ordinal < kMostOrdinals, "it names an impossible device");
}

// Whether all offsets into such a tensor can be computed without overflow.
template <typename Shape>
bool is_shape(const Shape& shape) {
  double elements = 1;
  double span = 0;
  for (int i = 0; i < shape.sizes_size(); ++i) {
    const std::int64_t stride = i < shape.strides_size() ? shape.strides(i) : 0;
    if (shape.sizes(i) < 0 || stride < 0) return false;
    const auto size = static_cast<double>(std::max<std::int64_t>(shape.sizes(i), 1));
    elements *= size;
    span += size * static_cast<double>(stride);
  }
  constexpr double kLimit = 0x1p60;
  constexpr int kMostDimensions = 64;
  return elements < kLimit && span < kLimit && shape.sizes_size() <= kMostDimensions;
}

class Validator {
 public:
  explicit Validator(const pb::Trace& trace) : trace_(trace) {}

  void check_tables() {
    require(trace_.provenance().has_device(), "it names no device");
    const pb::Device& device = trace_.provenance().device();
    require(is_size(device.capacity_bytes()) && is_size(device.unavailable_bytes()) &&
                is_count(device.multiprocessors()) && is_count(device.threads_per_multiprocessor()),
            "its device is impossible");
    require(is_size(trace_.provenance().batch()), "its batch size is impossible");
    require(is_size(trace_.outcome().peak_reserved_bytes()) &&
                is_size(trace_.outcome().other_process_bytes()),
            "its peak is impossible");
    for (const pb::Outcome::Peaks& peaks : trace_.outcome().devices()) {
      require(is_size(peaks.reserved_bytes()), "its peak is impossible");
    }
    const pb::KernelTimes& times = trace_.kernel_times();
    require(times.launches_size() == times.nanoseconds_size() &&
                std::ranges::all_of(times.nanoseconds(), is_duration),
            "its kernel times are impossible");
    std::uint32_t id = 0;
    for (const pb::Frame& frame : trace_.frames()) {
      require(frame.caller() < ++id, "a stack frame comes before its caller");
      check_string(frame.file());
      check_string(frame.function());
    }
    id = 0;
    for (const pb::Module& module : trace_.modules()) {
      require(module.parent() < ++id, "a module comes before its container");
      check_site(0, module.built_at());
    }
    for (const pb::SourceFile& file : trace_.source_files()) check_string(file.name());
    for (const pb::Values& values : trace_.values()) tensor_counts_.push_back(check(values));
    for (const pb::Convolution& convolution : trace_.convolutions()) check(convolution);
    check(trace_.coverage());
    check(trace_.further_runs());
    check_ranks();
    std::int64_t reserved = 0;
    for (const pb::StartingSegment& segment : trace_.starting_segments()) {
      check_device(segment.device());
      require(segment.bytes() > 0 && is_size(segment.bytes()) &&
                  is_size(reserved += segment.bytes()) && is_address(segment.address()),
              "a segment that it starts with is impossible");
    }
  }

  void check(const pb::Event& event) {
    switch (event.kind_case()) {
      case pb::Event::kThread:
        scopes_ = &threads_[event.thread()];
        return;
      case pb::Event::kAllocate:
        check(event.allocate());
        take(event.allocate().bytes());
        sizes_.push_back(event.allocate().bytes());
        return;
      case pb::Event::kFree:
        check_storage(event.free());
        require(sizes_[event.free()] > 0, "it frees a storage that is not allocated");
        held_ -= std::exchange(sizes_[event.free()], 0);
        return;
      case pb::Event::kFailedAllocation:
        check(event.failed_allocation());
        return require(event.failed_allocation().bytes() > 0, "it requests nothing");
      case pb::Event::kExternalBytes:
        return change_external(0, event.external_bytes());
      case pb::Event::kExternal:
        return change_external(event.external().device(), event.external().bytes());
      case pb::Event::kMemoryFraction:
        return require(is_fraction(event.memory_fraction()),
                       "its memory fraction is not between 0 and 1");
      case pb::Event::kDeviceFraction:
        check_device(event.device_fraction().device());
        return require(is_fraction(event.device_fraction().fraction()),
                       "its memory fraction is not between 0 and 1");
      case pb::Event::kSegment:
        check_device(event.segment().device());
        return require(is_address(event.segment().address()) &&
                           event.segment().bytes() >= -kLargestSize.count() &&
                           event.segment().bytes() <= kLargestSize.count(),
                       "its segment is impossible");
      case pb::Event::kClock:
        return require(is_time(event.clock()), "its time is impossible");
      case pb::Event::kReusable:
        check_storage(event.reusable());
        return require(event.reusable() != 0 && sizes_[event.reusable()] == 0,
                       "it reuses a storage that is not freed");
      case pb::Event::kFlush:
        return check_device(event.flush().device());
      case pb::Event::kStreamUse:
        return check_storage(event.stream_use().storage());
      case pb::Event::kOperatorBegin:
        return begin(event.operator_begin());
      case pb::Event::kOperatorEnd:
        require(scopes_->operators-- > 0, "it ends an operator that never began");
        return check(event.operator_end().results());
      case pb::Event::kModuleBegin:
        require(in(trace_.modules(), event.module_begin().module()), "it names an unknown module");
        ++scopes_->modules;
        return check(event.module_begin().arguments());
      case pb::Event::kModuleEnd:
        require(scopes_->modules-- > 0, "it ends a module that never began");
        return check(event.module_end());
      case pb::Event::kRole:
        return check(event.role());
      case pb::Event::kSaved:
        return check(event.saved().tensor());
      case pb::Event::kSavedReleased:
        return check_storage(event.saved_released());
      case pb::Event::kUnheld:
        return check_storage(event.unheld());
      case pb::Event::kKernel:
        return check(event.kernel());
      case pb::Event::kCommunicator:
        return check(event.communicator());
      case pb::Event::kRepeats:
        return require(event.repeats().steps() >= 0 &&
                           event.repeats().passes() >= event.repeats().steps() &&
                           event.repeats().passes() <= std::numeric_limits<std::uint32_t>::max(),
                       "it stands for an impossible number of passes");
      case pb::Event::kLibraryCall:
        require(in(trace_.convolutions(), event.library_call().convolution()),
                "it names an unknown convolution");
        require(is_size(event.library_call().workspace_bytes()), "its workspace is impossible");
        return check_storage(event.library_call().workspace());
      case pb::Event::kGuess:
        return check_site(event.guess().operator_(), event.guess().stack());
      default:
        return;
    }
  }

  // After the events.
  void check_keepers() const {
    for (const pb::Keeper& keeper : trace_.keepers()) {
      check_storage(keeper.storage());
      check_string(keeper.path());
      check_site(0, keeper.line());
      require(is_size(keeper.viewed_bytes()), "a view is impossible");
    }
  }

 private:
  struct Scopes {
    std::int64_t operators = 0;
    std::int64_t modules = 0;
  };

  template <typename Table>
  static bool in(const Table& table, std::uint32_t id) {
    return id <= static_cast<std::uint32_t>(table.size());
  }

  void check_string(std::uint32_t id) const {
    require(in(trace_.strings(), id), "it names an unknown string");
  }

  void check_storage(std::uint32_t id) const {
    require(id < sizes_.size(), "it names a storage before its allocation");
  }

  void check_site(std::uint32_t op, std::uint32_t stack) const {
    require(in(trace_.operators(), op), "it names an unknown operator");
    require(in(trace_.frames(), stack), "it names an unknown stack");
  }

  void check_ranks() const {
    const pb::Provenance& traced = trace_.provenance();
    const pb::Ranks& ranks = trace_.ranks();
    require(std::ranges::all_of(std::array{traced.world(), traced.node_ranks(), ranks.own(),
                                           traced.recipe().nodes(), traced.recipe().rank(),
                                           ranks.stages(), ranks.strays().processes()},
                                is_rank) &&
                std::ranges::all_of(ranks.members(), is_rank) &&
                std::ranges::all_of(ranks.run(), is_rank) && is_size(ranks.strays().bytes()) &&
                traced.recipe().network() >= 0,
            "its ranks are impossible");
  }

  void check(const pb::Kernel& kernel) const {
    require(is_duration(kernel.nanoseconds()), "its duration is impossible");
    require(is_time(kernel.start()), "its time is impossible");
    check_device(kernel.device());
    check_string(kernel.name());
    for (const std::uint32_t storage : kernel.shape().storages()) check_storage(storage);
    if (!kernel.has_collective()) return;
    const pb::Kernel::Collective& sent = kernel.collective();
    check_storage(sent.storage());
    require(is_size(sent.bytes()) && is_rank(sent.ranks()) && is_rank(sent.stride()) &&
                pb::Kernel::Collective::Kind_IsValid(sent.kind()),
            "its collective is impossible");
  }

  static void check(const pb::Communicator& one) {
    check_device(one.device());
    require(is_rank(one.ranks()) && is_rank(one.stride()) && is_rank(one.peer_links() / 2) &&
                one.settings().buffer_bytes() >= 0 &&
                one.settings().buffer_bytes() <= std::numeric_limits<std::int32_t>::max(),
            "its communicator is impossible");
  }

  static void check(const pb::Coverage& coverage) {
    const auto is_tail = [](const pb::Coverage::Tail& tail) {
      return is_size(tail.seen()) && is_size(tail.unseen()) &&
             std::ranges::all_of(tail.largest(), is_size);
    };
    require(is_size(coverage.steps_passed_over()) && is_size(coverage.piled_bytes()) &&
                std::ranges::all_of(coverage.collected_bytes(), is_size) &&
                std::ranges::all_of(coverage.leaps(), is_size, &pb::Coverage::Leap::steps) &&
                std::ranges::all_of(coverage.tails(), is_tail),
            "its coverage is impossible");
  }

  static void check(const pb::FurtherRuns& runs) {
    constexpr int kMostCoefficients = 8;
    const auto is_factor = [](double number) { return std::abs(number) < 1e18; };
    bool valid = std::ranges::all_of(
        runs.sizes(), [](const auto& size) { return size.value() > 0 && is_size(size.value()); });
    for (const pb::FurtherRuns::Growth& growth : runs.growths()) {
      valid = valid && growth.laws_size() == runs.sizes_size();
      for (const pb::FurtherRuns::Law& law : growth.laws()) {
        valid = valid && law.coefficients_size() <= kMostCoefficients && is_fraction(law.error()) &&
                std::ranges::all_of(law.coefficients(), is_factor);
      }
    }
    const auto is_variant = [&](const pb::FurtherRuns::Variant& one) {
      return one.activations() >= 0 && is_factor(one.activations()) &&
             one.more_bytes() >= -kLargestSize.count() && one.more_bytes() <= kLargestSize.count();
    };
    require(valid && std::ranges::all_of(runs.cards(), is_variant) &&
                std::ranges::all_of(runs.guesses(), is_variant) && is_variant(runs.busy_experts()),
            "what its further runs measured is impossible");
  }

  void check(const pb::Allocate& request) const {
    require(in(trace_.further_runs().growths(), request.growth()), "it names an unknown law");
    check_device(request.device());
    check_storage(request.like());
    require(in(trace_.frames(), request.stack()), "it names an unknown stack");
    require(is_address(request.address()), "its address is impossible");
    require(is_size(request.block_bytes()) && is_size(request.device_free_bytes()),
            "its size is impossible");
  }

  void change_external(std::int32_t device, std::int64_t bytes) {
    check_device(device);
    std::int64_t& taken = external_[device];
    require(bytes >= -taken && bytes <= kLargestSize.count() - taken,
            "it gives back more memory than was taken, or takes an impossible amount");
    taken += bytes;
  }

  void take(std::int64_t bytes) {
    require(bytes > 0 && is_size(bytes) && is_size(held_ + bytes), "its size is impossible");
    held_ += bytes;
  }

  [[nodiscard]] int check(const pb::Values& values) const {
    int tensors = 0;
    for (const pb::Value& value : values.items()) {
      check_string(value.text());
      tensors += check(value.list());
      if (!value.has_tensor()) continue;
      const pb::Tensor& tensor = value.tensor();
      check_string(tensor.type());
      require(is_shape(tensor) && is_size(tensor.offset()) && tensor.element_bytes() > 0 &&
                  (tensor.strides().empty() || tensor.strides_size() == tensor.sizes_size()),
              "a tensor has an impossible shape");
      ++tensors;
    }
    return tensors;
  }

  static void check(const pb::Convolution& convolution) {
    const pb::ConvolutionProblem& problem = convolution.problem();
    const int spatial = problem.padding_size();
    bool valid = spatial >= 1 && spatial <= 3 && problem.stride_size() == spatial &&
                 problem.dilation_size() == spatial &&
                 std::ranges::all_of(convolution.workspaces().bytes(), is_size);
    for (const auto* operand : {&problem.input(), &problem.filter(), &problem.output()}) {
      valid = valid && operand->sizes_size() == spatial + 2 &&
              operand->strides_size() == spatial + 2 && is_shape(*operand);
    }
    require(valid, "a convolution has an impossible shape");
  }

  void check(const pb::Operands& operands) const {
    require(in(trace_.values(), operands.values()), "it names unknown values");
    require(operands.storages_size() == tensor_counts_[operands.values()],
            "its storages do not match its tensors");
    for (const std::uint32_t storage : operands.storages()) check_storage(storage);
  }

  void check(const pb::Role& role) const {
    check(role.tensors());
    check_string(role.name());
    require(role.tensors().storages_size() > 0, "it gives a role to no tensor");
    if (role.kind() != pb::Role::BATCH_INPUT) return;
    const pb::Tensor& input =
        *tensors_in(entry(trace_.values(), role.tensors().values()))[0].tensor;
    require(role.batch_dimension() >= 0 && role.batch_dimension() < input.sizes_size(),
            "its batch dimension is out of range");
  }

  void begin(const pb::OperatorBegin& call) {
    check_site(call.operator_(), call.stack());
    check_string(call.autocast_type());
    check(call.arguments());
    ++scopes_->operators;
  }

  const pb::Trace& trace_;
  std::vector<int> tensor_counts_{0};   // by values id
  std::vector<std::int64_t> sizes_{0};  // by storage; 0 once freed
  std::int64_t held_ = 0;
  std::unordered_map<std::int32_t, std::int64_t> external_;  // by device
  std::unordered_map<std::uint32_t, Scopes> threads_;
  Scopes* scopes_ = &threads_[0];
};

}  // namespace

std::optional<std::string> find_flaw(const pb::Trace& trace) {
  Validator validator(trace);
  std::int64_t ordinal = 0;
  try {
    validator.check_tables();
    for (const pb::Event& event : trace.events()) {
      ++ordinal;
      validator.check(event);
    }
    ordinal = 0;
    validator.check_keepers();
  } catch (const Flaw& flaw) {
    return ordinal == 0 ? flaw.what() : fmt::format("at event {}, {}", ordinal, flaw.what());
  }
  for (const pb::Trace& other : trace.other_ranks()) {
    const auto flaw = other.other_ranks().empty() ? find_flaw(other) : "it holds further ranks";
    if (flaw) return fmt::format("in rank {}, {}", other.ranks().own(), *flaw);
  }
  return std::nullopt;
}

}  // namespace vramcast
