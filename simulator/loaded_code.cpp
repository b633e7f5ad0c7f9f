#include "simulator/loaded_code.h"

#include <set>

#include "base/input_error.h"
#include "base/text.h"
#include "base/version.h"
#include "proto/trace_tables.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {
namespace {

struct LibrariesInUse {
  std::int64_t main = 0;    // of cuBLAS and cuDNN
  std::int64_t others = 0;  // of cuSOLVER, cuFFT and cuSPARSE
};

LibrariesInUse libraries_in_use(const pb::Trace& trace) {
  // An imported recording does not show its calls.
  if (trace.provenance().source() != pb::Provenance::TRACED) return {.main = 2};
  std::vector<bool> is_kernel(static_cast<size_t>(trace.strings_size()) + 1);
  bool cublas = false;
  bool cudnn = false;
  for (const pb::Event& event : trace.events()) {
    if (event.has_kernel()) is_kernel[event.kernel().name()] = true;
    if (!event.has_library_call()) continue;
    (event.library_call().library() == pb::LibraryCall::CUDNN ? cudnn : cublas) = true;
  }
  std::set<std::string_view> others;
  for (std::uint32_t id = 1; id < is_kernel.size(); ++id) {
    if (!is_kernel[id]) continue;
    const std::string& name = entry(trace.strings(), id);
    cudnn |= name.starts_with("cudnn");
    for (const std::string_view library : {"cusolver", "cufft", "cusparse"}) {
      if (name.starts_with(library)) others.insert(library);
    }
  }
  return {(cublas ? 1 : 0) + (cudnn ? 1 : 0), std::ssize(others)};
}

bool was_eager(const pb::Provenance& traced) {
  const auto setting = traced.settings().find("CUDA_MODULE_LOADING");
  return setting != traced.settings().end() && lower_case(setting->second) == "eager";
}

}  // namespace

LoadedCode loaded_code(const pb::Trace& trace, const CudaChoice& choice) {
  const LoadingFigures figures = loading_figures();
  const std::string name = choice.version.value_or(trace.provenance().software().cuda());
  const std::optional<Version> version = parse_version(name);
  const bool is_old = version && *version < parse_version(figures.lazy_since).value();
  if (is_old && !choice.loads_eagerly.value_or(true)) {
    throw InputError("CUDA {} cannot load kernels lazily; that came with {}", name,
                     figures.lazy_since);
  }
  const LibrariesInUse used = libraries_in_use(trace);
  LoadedCode loaded;
  std::vector<std::string> reasons;
  if (is_old || choice.loads_eagerly.value_or(was_eager(trace.provenance()))) {
    const std::int64_t libraries = (is_old ? 2 : used.main) + used.others;
    loaded.bytes = figures.pytorch + figures.library.times(static_cast<double>(libraries));
    loaded.error = loaded.bytes.times(figures.error);
    reasons.push_back(is_old ? fmt::format("CUDA {} loads every kernel", name)
                             : "every kernel is loaded eagerly");
  }
  if (used.others > 0) {
    const Bytes handles = figures.handle.times(static_cast<double>(used.others));
    loaded.bytes += handles;
    loaded.error += handles;
    reasons.emplace_back("the program uses cuSOLVER, cuFFT or cuSPARSE");
  }
  loaded.reason = joined(reasons, ", and ");
  loaded.may_be_bare = used.main == 0;
  return loaded;
}

}  // namespace vramcast
