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
  const Part& of(const Program& program) {
    std::call_once(once_, [&] { part_ = std::make_unique<Part>(program); });
    return *part_;
  }

 private:
  std::once_flag once_;
  std::unique_ptr<Part> part_;
};

struct Program::Parts {
  OnFirstUse<CallStructure> structure;
  OnFirstUse<Models> models;
  OnFirstUse<Storages> storages;
  OnFirstUse<Saves> saves;
  OnFirstUse<Backward> backward;
  OnFirstUse<GradientEdges> edges;
};

std::shared_ptr<Program::Parts> Program::no_parts() { return std::make_shared<Parts>(); }

const CallStructure& Program::structure() const { return parts_->structure.of(*this); }
const Models& Program::models() const { return parts_->models.of(*this); }
const Storages& Program::storages() const { return parts_->storages.of(*this); }
const Saves& Program::saves() const { return parts_->saves.of(*this); }
const Backward& Program::backward() const { return parts_->backward.of(*this); }
const GradientEdges& Program::edges() const { return parts_->edges.of(*this); }

}  // namespace vramcast
