#include "proto/trace_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace vramcast {
namespace {

void collect(const pb::Value& value, int position, std::vector<TensorSlot>& slots) {
  if (value.has_tensor()) slots.push_back({&value.tensor(), position});
  for (const pb::Value& item : value.list().items()) collect(item, position, slots);
}

}  // namespace

std::vector<TensorSlot> tensors_in(const pb::Values& values) {
  std::vector<TensorSlot> slots;
  for (int i = 0; i < values.items_size(); ++i) collect(values.items(i), i, slots);
  return slots;
}

const pb::Value& argument(const pb::Operator& op, const pb::Values& values, std::string_view name) {
  for (int i = 0; i < std::min(op.parameters_size(), values.items_size()); ++i) {
    if (op.parameters(i).name() == name) return values.items(i);
  }
  return pb::Value::default_instance();
}

std::string frame_line(const pb::Trace& trace, const pb::Frame& frame) {
  return fmt::format("{}:{}", entry(trace.strings(), frame.file()), frame.line());
}

std::string source_line(const pb::Trace& trace, std::uint32_t stack) {
  for (const auto origin : {pb::Frame::USER, pb::Frame::LIBRARY}) {
    for (std::uint32_t id = stack; id != 0; id = entry(trace.frames(), id).caller()) {
      const pb::Frame& frame = entry(trace.frames(), id);
      if (frame.origin() == origin) return frame_line(trace, frame);
    }
  }
  return {};
}

std::string module_label(const pb::Module& module) {
  if (module.path().empty()) return module.class_name();
  return fmt::format("{} ({})", module.path(), module.class_name());
}

std::string shape_label(const pb::Trace& trace, const pb::Tensor& tensor) {
  return fmt::format("{}[{}]", entry(trace.strings(), tensor.type()),
                     fmt::join(tensor.sizes(), ","));
}

std::string phase_name(pb::Phase phase) { return hyphenated(pb::Phase_Name(phase)); }

std::int64_t element_count(const pb::Tensor& tensor) {
  std::int64_t count = 1;
  for (const std::int64_t size : tensor.sizes()) count *= size;
  return count;
}

}  // namespace vramcast
