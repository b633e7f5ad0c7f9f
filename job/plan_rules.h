#pragma once

// What the rewrite of a trace and vramcast.apply() must agree on, when they follow a plan.

#include <array>
#include <map>
#include <string_view>

#include "base/bytes.h"
#include "job/plan.h"

namespace vramcast {

// A selective run keeps what these return. They are named as they are below autograd.
inline constexpr std::array<std::string_view, 8> kKeptProducts = {
    "aten::mm",
    "aten::addmm",
    "aten::bmm",
    "aten::baddbmm",
    "aten::convolution",
    "aten::_scaled_dot_product_flash_attention",
    "aten::_scaled_dot_product_efficient_attention",
    "aten::_scaled_dot_product_cudnn_attention"};

// Of the tensors that a recomputed call reads without being given them, the largest that is copied.
inline constexpr Bytes kLargestOutsideCopy = mebibytes(4);

// As much of a model as tells it from others of its class.
struct ModelOutline {
  struct Class {
    std::string name;
    std::string other_name;  // a lazy module changes its class in its first call
  };
  std::map<std::string, Class> modules;  // by path, the model itself among them
  std::optional<std::int64_t> parameters;
};

// Why the plan is not for that model, as in "it has no module layer5". Empty if it is.
std::string plan_mismatch(const Plan& plan, const ModelOutline& model);

}  // namespace vramcast
