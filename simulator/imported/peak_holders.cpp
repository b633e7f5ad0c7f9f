#include "simulator/imported/peak_holders.h"

#include <algorithm>
#include <map>

namespace vramcast {
namespace {

// A snapshot has no Python frames for the backward pass, but may have those of C++.
std::string autograd_node(const pb::Trace& trace, std::uint32_t stack) {
  constexpr std::string_view kNodes = "torch::autograd::generated::";
  std::string name;
  for (std::uint32_t id = stack; id != 0; id = entry(trace.frames(), id).caller()) {
    const std::string& function = entry(trace.strings(), entry(trace.frames(), id).function());
    if (function.starts_with(kNodes)) {
      name = function.substr(kNodes.size(),
                             function.find_first_of(":(", kNodes.size()) - kNodes.size());
    } else if (name.empty() && function.starts_with("torch::autograd::Engine")) {
      name = "the backward pass";
    }
  }
  return name;
}

}  // namespace

std::vector<Holder> holders_at(const Program& program, int event, size_t device) {
  if (program.trace().events().empty()) return {};
  std::map<std::tuple<std::uint32_t, CallId, bool>, Holder*> by_site;
  std::map<std::tuple<std::string, std::string, bool>, Holder> by_name;
  for (const Allocation& allocation : std::span(program.allocations()).subspan(1)) {
    const pb::Allocate& request = program.trace().events(allocation.event).allocate();
    const bool is_old = request.age() != pb::Allocate::NEW;
    if ((allocation.event > event && !is_old) || allocation.free_event <= event ||
        static_cast<size_t>(request.device()) != device) {
      continue;
    }
    Holder*& holder = by_site[{request.stack(), program.place(allocation.event).call, is_old}];
    if (holder == nullptr) {
      Site site = program.describe(allocation.event);
      if (site.op.empty()) site.op = autograd_node(program.trace(), request.stack());
      const Holder named = {site.source, site.source.empty() ? site.op : "",
                            is_old && site.source.empty() && site.op.empty()};
      holder = &by_name.try_emplace({named.source, named.op, named.predates_recording}, named)
                    .first->second;
    }
    holder->bytes += allocation.bytes;
    ++holder->storages;
  }
  std::vector<Holder> holders;
  if (const pb::Event& last = program.trace().events(event); last.has_failed_allocation()) {
    const Site site = program.describe(event);
    holders.push_back({site.source, site.source.empty() ? site.op : "", false,
                       Bytes(last.failed_allocation().bytes()), 1});
  }
  for (auto& [name, holder] : by_name) holders.push_back(std::move(holder));
  std::ranges::stable_sort(holders, std::greater(), &Holder::bytes);
  return holders;
}

}  // namespace vramcast
