#pragma once

// What "the model" means.
//
// A *model* is a module that the program calls itself, and that works on the GPU: a network, a
// teacher, a loss. A call on the host, to find strides or to transform data, is no call of a model.
// A *throw-away* is one whose parameters are gone before the program's first update, as a copy that
// is made to count FLOPs or to try batch sizes. It has no weights here. A *trained* model is any
// other that is given gradients. The *main* one is that in whose calls most happens, whether it
// trains or not, since its inputs are what memory follows.

#include <deque>
#include <string>
#include <vector>

#include "program/program.h"

namespace vramcast {

// A parameter or a buffer.
struct Weight {
  std::string name;
  TensorUse use;

  [[nodiscard]] Bytes bytes() const;
  [[nodiscard]] bool is_trainable() const { return use.tensor->requires_grad(); }
};
using Weights = std::vector<const Weight*>;

struct Model {
  std::uint32_t root = 0;
  Weights parameters, buffers;
  int placed = 0;  // the first event at which all of it is on the GPU
};

class Models {
 public:
  explicit Models(const Program& program);
  Models(const Models&) = delete;
  Models& operator=(const Models&) = delete;

  // Each is in the order of the trace. Recomputations are no calls of a model.
  [[nodiscard]] const std::vector<ModuleCall>& calls() const { return calls_; }
  [[nodiscard]] const std::vector<ModuleCall>& main_calls() const { return main_calls_; }
  [[nodiscard]] const std::vector<Model>& trained() const { return trained_; }
  [[nodiscard]] const Model* trained_at(std::uint32_t root) const;

  // Of all models, each once, in the order of named_parameters().
  [[nodiscard]] const Weights& parameters() const { return parameters_; }
  [[nodiscard]] std::int64_t parameter_count() const;  // elements
  // The tensors that are trained though no model owns them, such as a LightningModule's own. They
  // live through all steps, and are given gradients or an optimizer's state.
  [[nodiscard]] const std::vector<TensorUse>& loose_parameters() const { return loose_; }

 private:
  void find_calls();
  std::vector<Model> declared_models();
  [[nodiscard]] bool is_thrown_away(const Model& model) const;
  void find_loose_parameters();
  void find_main_calls(const std::vector<std::uint32_t>& thrown_away);

  const Program& program_;
  std::deque<Weight> weights_;
  std::vector<ModuleCall> calls_, main_calls_;
  std::vector<Model> trained_;
  Weights parameters_;
  std::vector<TensorUse> loose_;
};

}  // namespace vramcast
