// The parts of the model that are made on first use.

#include <mutex>
#include <optional>

#include "program/backward.h"
#include "program/call_structure.h"
#include "program/gradient_edges.h"
#include "program/models.h"
#include "program/saves.h"
#include "program/storages.h"

namespace vramcast {

template <typename Part>
class OnFirstUse {
 public:
  const Part& of(const CallTree& tree) {
    std::call_once(once_, [&] { part_ = std::make_unique<Part>(tree); });
    return *part_;
  }

 private:
  std::once_flag once_;
  std::unique_ptr<Part> part_;
};

struct CallTree::Parts {
  OnFirstUse<CallStructure> structure;
  OnFirstUse<Models> models;
  OnFirstUse<Storages> storages;
  OnFirstUse<Saves> saves;
  OnFirstUse<Backward> backward;
  OnFirstUse<GradientEdges> edges;
};

std::shared_ptr<CallTree::Parts> CallTree::no_parts() { return std::make_shared<Parts>(); }

const CallStructure& CallTree::structure() const { return parts_->structure.of(*this); }
const Models& CallTree::models() const { return parts_->models.of(*this); }
const Storages& CallTree::storages() const { return parts_->storages.of(*this); }
const Saves& CallTree::saves() const { return parts_->saves.of(*this); }
const Backward& CallTree::backward() const { return parts_->backward.of(*this); }
const GradientEdges& CallTree::edges() const { return parts_->edges.of(*this); }

}  // namespace vramcast
