#include "simulator/catalogue/gpu_catalogue.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/input_error.h"
#include "base/installation.h"
#include "base/text.h"
#include "simulator/catalogue/gpu_entries.h"
#include "simulator/catalogue/users_catalogue.h"

namespace vramcast {
namespace {

std::optional<std::filesystem::path>& named_file() {
  static std::optional<std::filesystem::path> path = environment_variable("VRAMCAST_CATALOGUE");
  return path;
}

// One that was named must be there; the default one need not.
std::optional<std::filesystem::path> users_file() {
  if (named_file()) return named_file();
  const std::optional<std::filesystem::path> folder = settings_folder();
  std::error_code ignored;
  if (!folder || !std::filesystem::exists(*folder / "gpus.toml", ignored)) return std::nullopt;
  return *folder / "gpus.toml";
}

Bytes built_in_size(const char* table, const char* key) {
  return mebibytes(built_in_catalogue()[table][key].value<std::int64_t>().value());
}

size_t distance(const Gpu& gpu, const std::string& wanted) {
  size_t least = std::min(edit_distance(wanted, essence(gpu.id)),
                          edit_distance(wanted, essence(gpu.card.name)));
  for (const std::string& alias : gpu.aliases) {
    least = std::min(least, edit_distance(wanted, essence(alias)));
  }
  return least;
}

std::string listed(const std::vector<const Gpu*>& gpus) {
  std::string list;
  for (const Gpu* gpu : gpus) list += (list.empty() ? "" : ", ") + gpu->id;
  return list;
}

}  // namespace

void use_catalogue_file(const std::filesystem::path& path) { named_file() = path; }

const std::vector<Gpu>& built_in_gpus() {
  static const std::vector<Gpu> all = [] {
    std::vector<Gpu> gpus;
    for (const toml::table& entry : built_in_entries()) gpus.push_back(read_gpu(entry));
    return gpus;
  }();
  return all;
}

const std::vector<Gpu>& gpu_catalogue() {
  static const std::optional<std::filesystem::path> path = users_file();
  static const std::vector<Gpu> catalogue = path ? catalogue_with(*path) : built_in_gpus();
  return catalogue;
}

const Gpu& find_gpu(std::string_view name) {
  constexpr size_t kLongestName = 200;
  const std::string wanted = essence(name.substr(0, kLongestName));
  std::vector<const Gpu*> nearest;
  std::vector<const Gpu*> variants;
  for (const Gpu& added : std::span(gpu_catalogue()).subspan(built_in_gpus().size())) {
    if (distance(added, wanted) == 0) return added;
  }
  for (const Gpu& gpu : gpu_catalogue()) {
    if (distance(gpu, wanted) == 0) return gpu;
    nearest.push_back(&gpu);
    if (gpu.id.starts_with(wanted + "-")) variants.push_back(&gpu);
  }
  // Even a single variant is not taken: the name may mean a smaller card that is not listed.
  if (!variants.empty()) {
    throw InputError("the GPU name '{}' is ambiguous; choose from: {}", name, listed(variants));
  }
  std::ranges::stable_sort(nearest, {}, [&](const Gpu* gpu) {
    return std::pair(!gpu->id.starts_with(wanted), distance(*gpu, wanted));
  });
  nearest.resize(3);
  throw InputError(
      "unknown GPU '{}'; the nearest are {}. `vramcast gpus` lists all, --memory gives a card "
      "another capacity, and --catalogue adds your own",
      name.substr(0, kLongestName), listed(nearest));
}

const Gpu* catalogued(const Card& card) {
  const auto gap = [&](const Gpu& gpu) {
    return std::abs(gpu.card.capacity_bytes - card.capacity_bytes);
  };
  // Where cards of two sizes have one name, the catalogue adds the size on the box to it.
  const std::int64_t gibibytes = (card.capacity_bytes - 1) / mebibytes(1024).count() + 1;
  const std::array names = {essence(card.name),
                            essence(fmt::format("{} {}GB", card.name, gibibytes))};
  const Gpu* nearest = nullptr;
  for (const Gpu& gpu : gpu_catalogue()) {
    // Drivers and error correction move a card's capacity by a few percent.
    if (gap(gpu) * 8 < card.capacity_bytes && gpu.card.multiprocessors == card.multiprocessors &&
        (distance(gpu, names[0]) == 0 || distance(gpu, names[1]) == 0) &&
        (nearest == nullptr || gap(gpu) < gap(*nearest))) {
      nearest = &gpu;
    }
  }
  return nearest;
}

Gpu unknown_gpu() {
  const auto [least, most] = std::ranges::minmax_element(gpu_catalogue(), {}, &Gpu::context);
  const Bytes half_range((most->context - least->context).count() / 2);
  return {.context = least->context + half_range,
          .bare_context = least->context + half_range,
          .error = half_range};
}

Allowance display_memory() {
  return {built_in_size("display", "usual_mib"), built_in_size("display", "largest_mib")};
}

LoadingFigures loading_figures() {
  const auto loading = built_in_catalogue()["loading"];
  return {loading["lazy_since"].value<std::string>().value(),
          built_in_size("loading", "pytorch_mib"), built_in_size("loading", "library_mib"),
          built_in_size("loading", "handle_mib"), loading["error"].value<double>().value()};
}

std::string compute_capability_name(const Card& card) {
  return fmt::format("{}.{}", card.compute_capability / 10, card.compute_capability % 10);
}

}  // namespace vramcast
