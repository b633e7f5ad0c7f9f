#include "tracer/probe/known_values.h"

#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>

#include "tracer/probe/hollow_storages.h"
#include "tracer/probe/operands.h"

namespace vramcast::probe {
namespace {

// Disjoint stretches by where they end. What is in none is unknown.
class Stretches {
 public:
  struct Stretch {
    char* begin;
    Contents contents;
    bool integral;
    std::int64_t marks_one_in = 0;
  };

  // The most certain and the least.
  [[nodiscard]] std::pair<Contents, Contents> extremes(Span span) const {
    std::pair found = {Contents::kUnknown, Contents::kKnown};
    visit(span, [&](Span /*part*/, const Stretch& stretch) {
      found = {std::min(found.first, stretch.contents), std::max(found.second, stretch.contents)};
    });
    return found;
  }

  // Every part of the span in order, unknown ones too.
  template <typename Visit>
  void visit(Span span, const Visit& each) const {
    const Stretch gap = {nullptr, Contents::kUnknown, false};
    char* at = span.begin;
    for (auto one = by_end_.upper_bound(at); one != by_end_.end() && one->second.begin < span.end;
         ++one) {
      if (one->second.begin > at) each(Span{at, one->second.begin}, gap);
      each(Span{std::max(at, one->second.begin), std::min(one->first, span.end)}, one->second);
      at = one->first;
    }
    if (at < span.end) each(Span{at, span.end}, gap);
  }

  void assign(Span span, Contents contents, bool integral, std::int64_t marks_one_in = 0) {
    const std::int64_t before = valued_bytes;
    auto next = clear(span);
    if (!has_values(contents)) give_pages_back(span, before - valued_bytes);
    if (contents == Contents::kUnknown) return;
    if (has_values(contents)) valued_bytes += span.end - span.begin;
    const auto is_alike = [&](const Stretch& other) {
      return other.contents == contents && other.integral == integral &&
             other.marks_one_in == marks_one_in;
    };
    if (next != by_end_.begin()) {
      if (const auto before = std::prev(next);
          before->first == span.begin && is_alike(before->second)) {
        span.begin = before->second.begin;
        by_end_.erase(before);
      }
    }
    if (next != by_end_.end() && next->second.begin == span.end && is_alike(next->second)) {
      next->second.begin = span.begin;
    } else {
      by_end_.emplace_hint(next, span.end, Stretch{span.begin, contents, integral, marks_one_in});
    }
  }

  std::atomic<std::int64_t> valued_bytes = 0;

 private:
  static void give_pages_back(Span span, std::int64_t lost_values) {
    constexpr std::uintptr_t kPage = 4096;
    constexpr std::int64_t kWorthIt = std::int64_t{128} << 10U;
    if (lost_values < kWorthIt) return;
    char* first = span.begin + -reinterpret_cast<std::uintptr_t>(span.begin) % kPage;
    ::madvise(first, static_cast<size_t>(span.end - first) / kPage * kPage, MADV_DONTNEED);
  }

  // Returns the stretch after the span.
  std::map<char*, Stretch>::iterator clear(Span span) {
    auto one = by_end_.upper_bound(span.begin);
    while (one != by_end_.end() && one->second.begin < span.end) {
      Stretch& stretch = one->second;
      if (has_values(stretch.contents)) {
        valued_bytes -= std::min(one->first, span.end) - std::max(stretch.begin, span.begin);
      }
      if (stretch.begin < span.begin) by_end_.emplace_hint(one, span.begin, stretch);
      if (one->first > span.end) {
        stretch.begin = span.end;
        break;
      }
      one = by_end_.erase(one);
    }
    return one;
  }

  std::map<char*, Stretch> by_end_;
};

std::mutex stretches_mutex;
Stretches& stretches = *new Stretches;

}  // namespace

Region::Region(const at::Tensor& tensor)
    : integral_(c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true)) {
  char* storage = static_cast<char*>(const_cast<void*>(storage_address(tensor)));
  if (storage == nullptr || tensor.numel() == 0) return;
  const std::int64_t element = tensor.element_size();
  hull_.begin = storage + tensor.storage_offset() * element;
  if (tensor.is_non_overlapping_and_dense()) {
    run_bytes_ = tensor.numel() * element;
    hull_.end = hull_.begin + run_bytes_;
    return;
  }
  hull_.end = hull_.begin + element;
  for (std::int64_t i = 0; i < tensor.dim(); ++i) {
    if (tensor.size(i) == 1 || tensor.stride(i) == 0) continue;
    steps_.emplace_back(tensor.size(i), tensor.stride(i) * element);
    hull_.end += (tensor.size(i) - 1) * tensor.stride(i) * element;
  }
  std::sort(steps_.begin(), steps_.end(),
            [](const auto& a, const auto& b) { return a.second > b.second; });
  for (run_bytes_ = element; !steps_.empty() && steps_.back().second <= run_bytes_;
       steps_.pop_back()) {
    run_bytes_ += (steps_.back().first - 1) * steps_.back().second;
  }
}

std::int64_t Region::run_count() const {
  std::int64_t runs = 1;
  for (const auto& step : steps_) runs *= step.first;
  return runs;
}

bool Region::for_each_run(c10::function_ref<void(Span)> visit) const {
  constexpr std::int64_t kMostRuns = std::int64_t{1} << 20U;
  const std::int64_t runs = run_count();
  if (runs > kMostRuns) return false;
  for (std::int64_t run = 0; run < runs; ++run) {
    char* begin = hull_.begin;
    std::int64_t rest = run;
    for (auto step = steps_.rbegin(); step != steps_.rend(); rest /= (step++)->first) {
      begin += rest % step->first * step->second;
    }
    visit({begin, begin + run_bytes_});
  }
  return true;
}

Contents Region::contents() const {
  if (hull_.begin == hull_.end) return Contents::kKnown;
  const std::lock_guard lock(stretches_mutex);
  const auto [best, worst] = stretches.extremes(hull_);
  if (best == worst || steps_.empty()) return worst;
  Contents found = Contents::kKnown;
  return for_each_run([&](Span run) { found = std::max(found, stretches.extremes(run).second); })
             ? found
             : worst;
}

void Region::now_holds(Contents contents) const {
  if (hull_.begin == hull_.end) return;
  const std::lock_guard lock(stretches_mutex);
  if (steps_.empty()) return stretches.assign(hull_, contents, integral_);
  const auto [best, worst] = stretches.extremes(hull_);
  if (best == contents && worst == contents) return;
  // Each run becomes a stretch, and the gaps between a large activation's are not worth that.
  constexpr std::int64_t kMostUnknownRuns = 4096;
  const bool is_coarse = !integral_ && !has_values(contents) && run_count() > kMostUnknownRuns;
  if (is_coarse || !for_each_run([&](Span run) { stretches.assign(run, contents, integral_); })) {
    const Contents both = std::max(worst, contents);
    stretches.assign(hull_, has_values(both) ? both : Contents::kUnknown, integral_);
  }
}

void Region::now_marks_one_in(std::int64_t elements) const {
  const std::lock_guard lock(stretches_mutex);
  stretches.assign(hull_, Contents::kSomeTrue, integral_, elements);
}

std::int64_t Region::marks_one_in() const {
  const std::lock_guard lock(stretches_mutex);
  std::optional<std::int64_t> densest;
  stretches.visit(hull_, [&](Span /*part*/, const Stretches::Stretch& stretch) {
    densest = std::min(densest.value_or(stretch.marks_one_in), stretch.marks_one_in);
  });
  return densest.value_or(0);
}

void Region::complete(c10::function_ref<void(Span)> fill) const {
  const std::lock_guard lock(stretches_mutex);
  std::vector<Span> gaps;
  const auto find_gaps = [&](Span run) {
    stretches.visit(run, [&](Span part, const Stretches::Stretch& stretch) {
      if (!has_values(stretch.contents)) gaps.push_back(part);
    });
  };
  // Between the runs of a tensor that is mostly there, filling all is as good, and far quicker.
  constexpr std::ptrdiff_t kSmallHull = std::ptrdiff_t{4} << 20U;
  if (hull_.end - hull_.begin <= kSmallHull || !for_each_run(find_gaps)) find_gaps(hull_);
  for (const Span gap : gaps) {
    fill(gap);
    stretches.assign(gap, Contents::kUndecided, integral_);
  }
}

Contents contents_of(const at::Tensor& tensor) {
  if (tensor.is_sparse() && tensor.is_cuda()) {
    const auto [indices, values] = sparse_parts(tensor);
    return std::max(contents_of(indices), contents_of(values));
  }
  if (!is_plain(tensor) || tensor.is_meta()) return Contents::kUnknown;
  if (const std::optional<Hollow> hollow = hollow_of(tensor)) {
    const bool is_known = hollow->has_values && hollow->provenance == Provenance::kExact;
    return is_known ? Contents::kKnown : Contents::kUnknown;
  }
  return Region(tensor).contents();
}

void doubt(Span span) {
  const std::lock_guard lock(stretches_mutex);
  std::vector<std::pair<Span, bool>> doubted;
  stretches.visit(span, [&](Span part, const Stretches::Stretch& stretch) {
    const bool stays = stretch.integral && has_values(stretch.contents);
    if (stretch.contents != (stays ? Contents::kUndecided : Contents::kUnknown)) {
      doubted.emplace_back(part, stays);
    }
  });
  for (const auto& [part, stays] : doubted) {
    stretches.assign(part, stays ? Contents::kUndecided : Contents::kUnknown, stays);
  }
}

void doubt_everything() {
  doubt({nullptr, reinterpret_cast<char*>(UINTPTR_MAX)});  // NOLINT(performance-no-int-to-ptr)
}

void forget(Span span) {
  const std::lock_guard lock(stretches_mutex);
  stretches.assign(span, Contents::kUnknown, false);
}

std::int64_t bytes_with_values() { return stretches.valued_bytes; }

}  // namespace vramcast::probe
