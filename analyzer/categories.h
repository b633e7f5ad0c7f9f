#pragma once

// What each allocated block is for. docs/explain.md defines the categories.

#include <array>

#include "analyzer/dataflow.h"

namespace vramcast {

enum class Category : std::uint8_t {
  kParameters,
  kBuffers,
  kOptimizerState,
  kGradients,
  kWeightCasts,
  kCommunication,
  kInputs,
  kActivations,
  kKeyValueCache,
  kOther,
  kTemporaries,
  kWorkspaces,
};
inline constexpr size_t kCategories = 12;

template <typename Value>
using ByCategory = std::array<Value, kCategories>;

constexpr size_t index_of(Category category) { return static_cast<size_t>(category); }

struct CategoryName {
  const char* key;    // in JSON
  const char* label;  // in text
};
inline constexpr ByCategory<CategoryName> kCategoryNames = {{
    {"parameters", "parameters"},
    {"buffers", "buffers"},
    {"optimizer_state", "optimizer state"},
    {"gradients", "gradients"},
    {"weight_casts", "autocast's weights"},
    {"communication", "communication buffers"},
    {"inputs", "inputs"},
    {"activations", "saved activations"},
    {"kv_cache", "key-value cache"},
    {"other", "other tensors"},
    {"temporaries", "temporaries"},
    {"workspaces", "workspaces"},
}};

class Categories {
 public:
  explicit Categories(const Dataflow& flow);

  // While autograd has it, if it ever does.
  [[nodiscard]] Category of(StorageId storage) const { return first_[index_of(storage)]; }
  // An activation that outlives its backward pass is no longer one.
  [[nodiscard]] Category of(StorageId storage, int event) const;

 private:
  const Dataflow& flow_;
  std::vector<Category> first_;
};

// It copies its first argument from the host to a GPU.
bool is_upload(const Program& program, const Call& call);

}  // namespace vramcast
