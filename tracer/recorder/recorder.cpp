#include "tracer/recorder/recorder.h"

#include "tracer/preload/observer.h"
#include "tracer/recorder/recording.h"

using vramcast::EncodedOperands;
using vramcast::Recording;
namespace pb = vramcast::pb;

static_assert(static_cast<int>(vramcast::Phase::kValidation) == pb::VALIDATION);
static_assert(static_cast<int>(vramcast::RoleKind::kBatchInput) == pb::Role::BATCH_INPUT);
static_assert(static_cast<int>(vramcast::KeeperKind::kCollector) == pb::Keeper::COLLECTOR);
static_assert(static_cast<int>(vramcast::OperatorKind::kScope) == pb::Operator::SCOPE);
static_assert(static_cast<int>(vramcast::PoolAction::kOwnAllocator) ==
              pb::PoolChange::OWN_ALLOCATOR);

namespace {

// Adds an event about a storage, if the allocator handed it out.
void about_storage(const void* address, void (pb::Event::*set)(std::uint32_t),
                   std::uint32_t save = 0) {
  Recording::later([=](Recording& recording) {
    const std::uint32_t id = recording.storage(address);
    if (id == 0) return;
    pb::Event& event = recording.event();
    (event.*set)(id);
    event.set_save(save);
  });
}

// Takes them off the end of `arguments`.
void take_edges(const vramcast::OperatorCall& call, EncodedOperands& arguments, pb::Node& node) {
  node.set_id(call.node);
  const std::int64_t* end = arguments.words + arguments.word_count;
  arguments.word_count -= size_t{2} * call.edges;
  for (const std::int64_t* word = arguments.words + arguments.word_count; word < end; word += 2) {
    node.add_next(static_cast<std::uint32_t>(word[0]));
    node.add_inputs(static_cast<std::uint32_t>(word[1]));
  }
}

}  // namespace

const char* vramcast_open(const char* path, const char* pytorch, const char* cuda,
                          std::int64_t cudnn, const char* python) {
  try {
    Recording::open(path);
  } catch (const std::exception& error) {
    static const std::string reason = error.what();
    return reason.c_str();
  }
  Recording::with([&](Recording& recording) {
    pb::Software& software = *recording.chunk().mutable_provenance()->mutable_software();
    software.set_pytorch(pytorch);
    software.set_cuda(cuda);
    software.set_cudnn(cudnn);
    software.set_python(python);
  });
  vramcast::observe_device();
  Recording::flush();
  return nullptr;
}

void vramcast_close(const char* ending, const char* error) {
  const std::int64_t managed = vramcast_device_settle();
  Recording::in_turn([&](Recording& recording) {
    if (managed > 0) recording.chunk().mutable_libraries()->set_managed_bytes(managed);
    pb::Outcome& outcome = *recording.chunk().mutable_outcome();
    pb::Outcome::Ending parsed = pb::Outcome::UNKNOWN;
    pb::Outcome::Ending_Parse(ending, &parsed);
    outcome.set_ending(parsed);
    outcome.set_error(error);
    *outcome.mutable_devices() = {recording.peaks.begin(), recording.peaks.end()};
    for (const pb::Outcome::Peaks& peaks : recording.peaks) {
      if (outcome.has_peak_reserved_bytes() &&
          peaks.reserved_bytes() <= outcome.peak_reserved_bytes()) {
        continue;
      }
      outcome.set_peak_allocated_bytes(peaks.allocated_bytes());
      outcome.set_peak_reserved_bytes(peaks.reserved_bytes());
    }
    recording.settle_all_unclaimed();
  });
  Recording::close();
}

void vramcast_peaks(int device, std::int64_t allocated, std::int64_t reserved) {
  Recording::with([&](Recording& recording) {
    pb::Outcome::Peaks& peaks = recording.peaks.emplace_back();
    peaks.set_device(device);
    peaks.set_allocated_bytes(allocated);
    peaks.set_reserved_bytes(reserved);
  });
}

void vramcast_set_real_device(int device, const char* name, std::int64_t outside_bytes) {
  Recording::in_turn([&](Recording& recording) {
    pb::Device& real = *recording.chunk().mutable_provenance()->mutable_device();
    real.set_name(name);
    real.set_unavailable_bytes(
        std::max<std::int64_t>(outside_bytes - recording.external_bytes(device), 0));
  });
}

void vramcast_note_counts_exchanged() {
  Recording::with([](Recording& recording) {
    recording.chunk().mutable_coverage()->set_exchanges_guessed_counts(true);
  });
}

void vramcast_set_world(int world, int node_ranks, int rank) {
  Recording::with([&](Recording& recording) {
    recording.chunk().mutable_provenance()->set_world(world);
    recording.chunk().mutable_provenance()->set_node_ranks(node_ranks);
    recording.chunk().mutable_ranks()->set_own(rank);
  });
}

void vramcast_set_setting(const char* name, const char* value) {
  Recording::with([&](Recording& recording) {
    (*recording.chunk().mutable_provenance()->mutable_settings())[name] = value;
  });
}

void vramcast_set_inferred_batch(std::int64_t batch) {
  Recording::with([&](Recording& recording) {
    recording.chunk().mutable_provenance()->set_batch(batch);
    recording.chunk().mutable_provenance()->set_batch_inferred(true);
  });
}

std::uint32_t vramcast_string(const char* text, size_t length) {
  return Recording::with([&](Recording& recording) { return recording.string({text, length}); });
}

std::uint32_t vramcast_pool(std::uint64_t first, std::uint64_t second) {
  return Recording::with([&](Recording& recording) { return recording.pool(first, second); });
}

std::uint32_t vramcast_frame(std::uint32_t caller, std::uint32_t file, std::uint32_t function,
                             int line, int origin) {
  return Recording::with([&](Recording& recording) {
    pb::Frame& frame = *recording.chunk().add_frames();
    frame.set_caller(caller);
    frame.set_file(file);
    frame.set_function(function);
    frame.set_line(line);
    frame.set_origin(static_cast<pb::Frame::Origin>(origin));
    return ++recording.frame_count;
  });
}

std::uint32_t vramcast_operator(const vramcast::OperatorDescription* description) {
  return Recording::with([&](Recording& recording) {
    pb::Operator& op = *recording.chunk().add_operators();
    op.set_name(description->name);
    op.set_overload(description->overload);
    op.set_kind(static_cast<pb::Operator::Kind>(description->kind));
    op.set_returns_view(description->returns_view);
    op.set_autocast(description->autocast);
    for (size_t i = 0; i < description->parameter_count; ++i) {
      pb::Operator::Parameter& parameter = *op.add_parameters();
      parameter.set_name(description->parameters[i].name);
      parameter.set_written(description->parameters[i].written);
    }
    for (size_t i = 0; i < description->tag_count; ++i) op.add_tags(description->tags[i]);
    return ++recording.operator_count;
  });
}

std::uint32_t vramcast_module(const char* path, const char* class_name, std::uint32_t parent,
                              std::uint32_t built_at, bool checkpoints) {
  return Recording::with([&](Recording& recording) {
    pb::Module& module = *recording.chunk().add_modules();
    module.set_path(path);
    module.set_class_name(class_name);
    module.set_parent(parent);
    module.set_built_at(built_at);
    module.set_checkpoints(checkpoints);
    return ++recording.module_count;
  });
}

void vramcast_phase(vramcast::Phase phase) {
  Recording::later(
      [=](Recording& recording) { recording.event().set_phase(static_cast<pb::Phase>(phase)); });
}

void vramcast_step_end(std::uint32_t step) {
  Recording::later([=](Recording& recording) {
    recording.event().set_step_end(step);
    recording.trim_values();
  });
  // The first steps are what an answer needs most. Later ones must not hold the GPU up.
  constexpr std::uint32_t kStepsWaitedFor = 3;
  if (step <= kStepsWaitedFor) Recording::flush();
}

void vramcast_planned_call(std::uint32_t parts) {
  Recording::later([=](Recording& recording) { recording.event().set_planned_call(parts); });
}

void vramcast_optimizer(const char* name, bool is_used) {
  Recording::in_turn([&](Recording& recording) {
    pb::Notice& notice = *recording.event().mutable_notice();
    notice.set_kind(is_used ? pb::Notice::OPTIMIZER_USED : pb::Notice::OPTIMIZER_BUILT);
    notice.set_name(name);
  });
}

void vramcast_allocate(const vramcast::MemoryRequest* request) {
  Recording::later([request = *request](Recording& recording) {
    const bool failed = request.address == nullptr;
    recording.note_request();
    pb::Event& event = recording.event();
    pb::Allocate& allocate =
        failed ? *event.mutable_failed_allocation() : *event.mutable_allocate();
    allocate.set_bytes(request.bytes);
    allocate.set_stream(recording.stream(request.stream));
    allocate.set_pool(request.pool);
    allocate.set_device(request.device);
    if (!failed) recording.add_storage(request.address);
  });
}

void vramcast_free(const void* address) {
  Recording::later([=](Recording& recording) {
    const std::uint32_t id = recording.remove_storage(address);
    if (id == 0) return;
    recording.event().set_free(id);
    ++recording.ordered_events;
  });
}

void vramcast_segment(int device, std::uint64_t address, std::int64_t change) {
  Recording::later([=](Recording& recording) {
    if (recording.hears_of_memory) recording.add_unclaimed(device, -change);
    pb::Segment& segment = *recording.event_before_settling().mutable_segment();
    segment.set_address(address);
    segment.set_bytes(change);
    segment.set_device(device);
  });
}

void vramcast_stream_use(const void* address, const void* stream) {
  Recording::later([=](Recording& recording) {
    pb::StreamUse& use = *recording.event().mutable_stream_use();
    use.set_storage(recording.storage(address));
    use.set_stream(recording.stream(stream));
  });
}

void vramcast_empty_cache(std::uint32_t pool) {
  Recording::later([=](Recording& recording) { recording.event().set_empty_cache(pool); });
}

void vramcast_pool_change(vramcast::PoolAction action, std::uint32_t pool) {
  Recording::later([=](Recording& recording) {
    pb::PoolChange& change = *recording.event().mutable_pool();
    change.set_action(static_cast<pb::PoolChange::Action>(action));
    change.set_pool(pool);
  });
}

void vramcast_memory_fraction(int device, double fraction) {
  Recording::later([=](Recording& recording) {
    pb::MemoryFraction& limit = *recording.event().mutable_device_fraction();
    limit.set_fraction(fraction);
    limit.set_device(device);
  });
}

void vramcast_allocator_settings(const char* settings) {
  Recording::in_turn(
      [&](Recording& recording) { recording.event().set_allocator_settings(settings); });
}

void vramcast_operator_begin(const vramcast::OperatorCall* call, const EncodedOperands* arguments) {
  Recording::later(*arguments, [call = *call](Recording& recording, EncodedOperands operands) {
    pb::OperatorBegin& begin = *recording.event().mutable_operator_begin();
    begin.set_operator_(call.op);
    begin.set_stack(call.stack);
    begin.set_grad_enabled(call.grad_enabled);
    begin.set_is_redirected(call.is_redirected);
    begin.set_autocast_type(call.autocast_type);
    if (call.sequence >= 0) begin.set_sequence(call.sequence);
    if (call.node != 0) take_edges(call, operands, *begin.mutable_node());
    recording.fill(*begin.mutable_arguments(), operands);
  });
}

void vramcast_operator_end(const EncodedOperands* results) {
  Recording::later(*results, [=](Recording& recording, const EncodedOperands& operands) {
    recording.fill(*recording.event().mutable_operator_end()->mutable_results(), operands);
  });
}

void vramcast_module_begin(std::uint32_t module, bool training, const EncodedOperands* arguments) {
  Recording::later(*arguments, [=](Recording& recording, const EncodedOperands& operands) {
    pb::ModuleBegin& begin = *recording.event().mutable_module_begin();
    begin.set_module(module);
    begin.set_training(training);
    recording.fill(*begin.mutable_arguments(), operands);
  });
}

void vramcast_module_end(const EncodedOperands* results) {
  Recording::later(*results, [=](Recording& recording, const EncodedOperands& operands) {
    recording.fill(*recording.event().mutable_module_end(), operands);
  });
}

void vramcast_role(vramcast::RoleKind kind, std::uint32_t name, int batch_dimension,
                   const EncodedOperands* tensors) {
  Recording::later(*tensors, [=](Recording& recording, const EncodedOperands& operands) {
    pb::Role& role = *recording.event().mutable_role();
    role.set_kind(static_cast<pb::Role::Kind>(kind));
    role.set_name(name);
    role.set_batch_dimension(batch_dimension);
    recording.fill(*role.mutable_tensors(), operands);
  });
}

void vramcast_saved(const EncodedOperands* tensor, std::uint32_t save) {
  Recording::later(*tensor, [=](Recording& recording, const EncodedOperands& operands) {
    pb::Event& event = recording.event();
    event.set_save(save);
    recording.fill(*event.mutable_saved()->mutable_tensor(), operands);
  });
}

void vramcast_saved_released(const void* address, std::uint32_t save) {
  about_storage(address, &pb::Event::set_saved_released, save);
}

void vramcast_unheld(const void* address) { about_storage(address, &pb::Event::set_unheld); }

void vramcast_guess(std::uint32_t op, std::uint32_t stack, double value, bool decides_shape) {
  Recording::later([=](Recording& recording) {
    pb::Guess& guess = *recording.event().mutable_guess();
    guess.set_operator_(op);
    guess.set_stack(stack);
    guess.set_value(value);
    guess.set_decides_shape(decides_shape);
  });
}

void vramcast_approximated(const char* name) {
  Recording::in_turn([&](Recording& recording) {
    if (!recording.approximated.emplace(name).second) return;
    pb::Notice& notice = *recording.event().mutable_notice();
    notice.set_kind(pb::Notice::APPROXIMATED);
    notice.set_name(name);
  });
}
