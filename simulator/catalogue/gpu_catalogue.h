#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "simulator/catalogue/card.h"

namespace vramcast {

inline constexpr std::string_view kDefaultGpu = "a100-40gb";
inline constexpr double kLeastPrice = 1e-6, kHighestPrice = 1e9;

// Peaks, in operations or bytes a second. All are 0 for a card that is not known.
struct Rates {
  double fp64 = 0, fp32 = 0;
  double tf32 = 0, fp16 = 0;  // of tensor cores; 0 where there are none
  double memory = 0;
  double host_link = 0, peer_link = 0;
  // Its power limit for each multiprocessor and hertz, as a share of its architecture's highest.
  double power = 0;
};

struct Gpu {
  std::string id;
  std::vector<std::string> aliases;
  Card card;           // with nothing unavailable, and not enforced
  Bytes context;       // with cuBLAS and cuDNN in use, loaded lazily
  Bytes bare_context;  // before any library is used
  bool context_measured = false;
  // How far the context may be off, plus how much less capacity another driver was seen to offer.
  Bytes error;
  Rates rates;
  std::optional<double> price;  // for an hour; only a user's file has one
  bool is_users = false;        // their file added or changed it

  [[nodiscard]] Bytes capacity() const { return Bytes(card.capacity_bytes); }
  [[nodiscard]] bool has_nvlink() const { return rates.peer_link > rates.host_link; }
};

// Names the user's file of cards, in place of $VRAMCAST_CATALOGUE and the default one. It must be
// called before anything else here.
void use_catalogue_file(const std::filesystem::path& path);

const std::vector<Gpu>& built_in_gpus();

// The built-in cards, then the user's. Throws InputError for a fault in their file.
const std::vector<Gpu>& gpu_catalogue();

// Forgives case, spaces, punctuation and vendor words. Throws InputError, listing the nearest
// cards, for an unknown or ambiguous name.
const Gpu& find_gpu(std::string_view name);

// The entry for a real card, or null. A partition of a card, or another size of it, is not it.
const Gpu* catalogued(const Card& card);

// A card that has no entry, with its context and rates judged by those that have.
Gpu uncatalogued(const Card& card);

// The card of a recording that names none. Its id is empty, and its context could be any card's.
Gpu unknown_gpu();

// Memory outside the allocator that is known only roughly.
struct Allowance {
  Bytes usual, largest;
};
Allowance display_memory();

// gpus.toml says what each figure is.
struct LoadingFigures {
  std::string lazy_since;
  Bytes pytorch, library, handle;
  double error;
};
LoadingFigures loading_figures();

// "8.6" for 86.
std::string compute_capability_name(const Card& card);

}  // namespace vramcast
