#include "simulator/catalogue/gpu_catalogue.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "tests/unit/refusal.h"

namespace vramcast {
namespace {

TEST(GpuCatalogue, ForgivesCaseSpacesAndVendorWords) {
  for (const char* name : {"2080ti", "RTX 2080 Ti", "NVIDIA GeForce RTX 2080 Ti", "rtx-2080_TI"}) {
    EXPECT_EQ(find_gpu(name).id, "2080ti") << name;
  }
  EXPECT_EQ(find_gpu("a100-40gb").card.name, "NVIDIA A100-SXM4-40GB");
  EXPECT_EQ(find_gpu("A100 80G").card.name, "NVIDIA A100-SXM4-80GB");
  EXPECT_EQ(find_gpu("h100").card.name, "NVIDIA H100 80GB HBM3");
}

TEST(GpuCatalogue, EveryNameLeadsToItsOwnCard) {
  for (const Gpu& gpu : gpu_catalogue()) {
    EXPECT_EQ(&find_gpu(gpu.id), &gpu);
    // A card whose ECC can be turned off has two entries, and its name means the smaller.
    const std::string with_ecc = gpu.id.substr(0, gpu.id.find("-no-ecc"));
    EXPECT_EQ(find_gpu(gpu.card.name).id, with_ecc);
    EXPECT_LE(find_gpu(gpu.card.name).capacity(), gpu.capacity());
    for (const std::string& alias : gpu.aliases) EXPECT_EQ(&find_gpu(alias), &gpu);
    EXPECT_EQ(encode_card(decode_card(encode_card(gpu.card)).value()), encode_card(gpu.card));
  }
}

TEST(GpuCatalogue, NeverPicksAmongVariants) {
  EXPECT_PRED2(mentions, refusal([] { find_gpu("v100"); }), "v100-16gb, v100-32gb");
  // There is an 8 GB card of this name, which the catalogue lacks.
  EXPECT_PRED2(mentions, refusal([] { find_gpu("4060 Ti"); }), "ambiguous");
  EXPECT_PRED2(mentions, refusal([] { find_gpu("2080"); }), "2080ti");
  EXPECT_PRED2(mentions, refusal([] { find_gpu("A10G"); }), "unknown");
}

TEST(GpuCatalogue, EstimatedContextsLieOnTheLineThroughTheMeasuredOnes) {
  const auto threads = [](const Gpu& gpu) {
    return static_cast<double>(gpu.card.multiprocessors * gpu.card.threads_per_multiprocessor);
  };
  const auto mib = [](Bytes bytes) { return static_cast<double>(bytes.count()) / (1 << 20); };
  std::set<std::pair<double, double>> chips;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (gpu.context_measured) chips.emplace(threads(gpu), mib(gpu.context));
  }
  const auto count = static_cast<double>(chips.size());
  double x = 0;
  double y = 0;
  double xx = 0;
  double xy = 0;
  for (const auto& [resident, context] : chips) {
    x += resident;
    y += context;
    xx += resident * resident;
    xy += resident * context;
  }
  const double slope = (count * xy - x * y) / (count * xx - x * x);
  const auto line = [&](double resident) { return (y - slope * x) / count + slope * resident; };

  double worst = 0;
  for (const auto& [resident, context] : chips) {
    worst = std::max(worst, std::abs(context - line(resident)));
  }
  EXPECT_NEAR(mib(find_gpu("t4").error), worst, 1);
  for (const Gpu& gpu : gpu_catalogue()) {
    if (gpu.context_measured) continue;
    EXPECT_NEAR(mib(gpu.context), line(threads(gpu)), 1.5) << gpu.id;
  }
}

}  // namespace
}  // namespace vramcast
