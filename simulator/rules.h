#pragma once

#include <map>
#include <string>

#include "base/bytes.h"

namespace vramcast {

// rules.toml, which says what each figure is.
struct Rules {
  Bytes cublas_workspace;
  Bytes large_cublas_workspace;
  std::int64_t large_cublas_from;
  double virtual_device_error;
  double capacity_error;
  double measured_batch_error, measured_size_error;
  double other_architecture_error;
  double other_batch_error;
  double batch_of_one_error;
  double other_card_error;
  double recurrent_more, recurrent_less;
  double guessed_shape_more, guessed_shape_less;
  double expert_load;
  double step_time_factor;
  double host_time_factor;
  std::uint32_t planned_call_operators, planned_part_operators;
  std::int64_t growth_steps;
  std::string efficient_attention_groups_since;
  std::map<std::string, double> what_if_errors;
};

const Rules& rules();

}  // namespace vramcast
