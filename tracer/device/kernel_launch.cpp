#include "tracer/device/kernel_launch.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tracer/device/device.h"

namespace vramcast::device {
namespace {

using Positions = std::vector<std::uint16_t>;

struct Signatures {
  std::unordered_map<const char*, std::optional<Positions>> by_name;
};

// From "void f<2>(float const*, int, Sizes)". Nothing for PyTorch's own kernels, whose operators
// tell more.
std::optional<Positions> pointers_in(const char* mangled) {
  const std::string_view name = mangled;
  if (name.starts_with("_ZN2at") || name.find("at_cuda_detail") != name.npos) return std::nullopt;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  const std::string_view text = plain ? plain.get() : "";
  Positions found;
  std::uint16_t position = 0;
  int depth = 0;
  bool is_in_list = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char next = text[i];
    if (depth == 0 && next == '(') {  // the last such list is that of the parameters
      found.clear();
      position = 0;
    }
    if (depth == 0) is_in_list = next == '(';
    if (depth == 1 && is_in_list && (next == ',' || next == ')')) {
      if (text[i - 1] == '*') found.push_back(position);
      ++position;
    }
    if (next == '(' || next == '<') ++depth;
    if (next == ')' || next == '>') --depth;
  }
  return depth == 0 ? found : Positions();
}

void launch_at(const char* name, std::span<const std::uint16_t> positions,
               const Launching& launching, bool are_all) {
  std::vector<const void*> pointers;
  for (const std::uint16_t position : positions) {
    if (launching.arguments == nullptr) break;
    pointers.push_back(*static_cast<void**>(launching.arguments[position]));
  }
  LaunchShape shape = launching.shape;
  shape.pointers = pointers.data();
  shape.pointer_count = pointers.size();
  launch(name, launching.stream, shape, are_all);
}

}  // namespace

void launch_with(const char* name, std::span<const std::uint16_t> positions,
                 const Launching& launching) {
  launch_at(name, positions, launching, /*are_all=*/true);
}

void launch_registered(const RegisteredKernel& kernel, const Launching& launching) {
  const std::optional<Positions>* positions = nullptr;
  {
    const Locked<Signatures> known;
    const auto [found, is_new] = known->by_name.try_emplace(kernel.name);
    if (is_new) found->second = pointers_in(kernel.name);
    positions = &found->second;
  }
  if (!*positions) return launch(kernel.name, launching.stream);
  launch_at(kernel.name, **positions, launching, /*are_all=*/false);  // a struct may hold more
}

}  // namespace vramcast::device
