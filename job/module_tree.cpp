#include "job/module_tree.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/input_error.h"

namespace vramcast {
namespace {

constexpr std::string_view kEvery = "every:";

bool matches_glob(const std::string& name, const std::string& glob) {
  return fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

size_t stride_of(std::string_view pattern) {
  const std::string_view count = pattern.substr(kEvery.size());
  size_t stride = 0;
  const char* end = std::from_chars(count.data(), count.data() + count.size(), stride).ptr;
  if (stride == 0 || end != count.data() + count.size()) {
    throw InputError("--checkpoint {} needs a whole number from 1 up, as in every:2", pattern);
  }
  return stride;
}

}  // namespace

ModuleTree::ModuleTree(std::vector<NamedModule> modules)
    : modules_(std::move(modules)),
      containers_(modules_.size() + 1),
      children_(containers_.size()),
      roots_(containers_.size()) {
  for (std::uint32_t id = 1; id < children_.size(); ++id) {
    const auto& [path, class_name, parent] = module(id);
    children_.at(parent).push_back(id);
    roots_[id] = parent == 0 ? id : roots_[parent];
    containers_[id] = class_name == "Sequential" || class_name == "ModuleList";
    if (path == "0" || path.ends_with(".0")) containers_[parent] = true;
  }
}

ModuleTree::Ids ModuleTree::chosen_by(const std::string& pattern) const {
  Ids found;
  if (!counts_blocks(pattern)) {
    for (std::uint32_t id = 1; id < children_.size(); ++id) {
      if (module(id).class_name == pattern || has_path(id, pattern)) found.push_back(id);
    }
    return found;
  }
  for (const std::uint32_t root : children_[0]) {
    const Ids all = blocks(root);
    const size_t step = pattern == "sqrt" ? std::lround(std::sqrt(all.size())) : stride_of(pattern);
    for (size_t i = 0; i < all.size(); i += step) found.push_back(all[i]);
  }
  return found;
}

// A wrapper's prefix is optional, so that one pattern serves with and without --parallel.
bool ModuleTree::has_path(std::uint32_t id, const std::string& glob) const {
  constexpr std::string_view kWrapped = "module.";
  const std::string& path = module(id).path;
  if (path.empty()) return false;
  const std::string& root = module(roots_[id]).class_name;
  const bool is_wrapped = root == "DataParallel" || root == "DistributedDataParallel";
  return matches_glob(path, glob) || (is_wrapped && path.starts_with(kWrapped) &&
                                      matches_glob(path.substr(kWrapped.size()), glob));
}

bool ModuleTree::holds_blocks(std::uint32_t id) const {
  const auto is_composite = [&](std::uint32_t child) { return has_children(child); };
  return module(id).class_name == "ModuleList" ||
         (containers_[id] && std::ranges::any_of(children_[id], is_composite));
}

// The members of the outermost containers, with containers of blocks opened. A single layer is a
// block only in a model that has no larger ones.
ModuleTree::Ids ModuleTree::blocks(std::uint32_t root) const {
  Ids members;
  Ids composites;
  for (Ids pending = {root}; !pending.empty();) {
    const std::uint32_t id = pending.back();
    pending.pop_back();
    if (id == root || !containers_[module(id).parent] || holds_blocks(id)) {
      pending.insert(pending.end(), children_[id].rbegin(), children_[id].rend());
      continue;
    }
    members.push_back(id);
    if (has_children(id)) composites.push_back(id);
  }
  return composites.empty() ? members : composites;
}

bool counts_blocks(const std::string& pattern) {
  return pattern == "sqrt" || pattern.starts_with(kEvery);
}

bool is_frozen_by(const std::string& parameter, const std::string& glob) {
  return matches_glob(parameter, glob) || matches_glob(parameter, glob + ".*");
}

}  // namespace vramcast
