#include "simulator/catalogue/gpu_catalogue.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "simulator/catalogue/card_kinds.h"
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
  EXPECT_PRED2(mentions, refusal([] { find_gpu("4060 Ti"); }), "4060ti-16gb, 4060ti-8gb");
  // There is a 40 GB card of this name, which the catalogue lacks.
  EXPECT_PRED2(mentions, refusal([] { find_gpu("A800"); }), "ambiguous");
  EXPECT_PRED2(mentions, refusal([] { find_gpu("2080"); }), "2080ti");
  EXPECT_PRED2(mentions, refusal([] { find_gpu("A16"); }), "unknown");
}

TEST(GpuCatalogue, AShortNameIsNotTakenByALongerOne) {
  for (const char* id : {"a10", "a40", "l4", "h100", "h200", "b200", "3060", "3080", "4070"}) {
    EXPECT_EQ(find_gpu(id).id, id);
  }
  EXPECT_EQ(find_gpu("H100 80GB").id, "h100");
  EXPECT_EQ(find_gpu("A10G").id, "a10g");
  EXPECT_EQ(find_gpu("nvidia_h100_80gb_hbm3_1g.10gb").id, "mig-h100-1g.10gb");  // as Slurm has it
}

// The names, sizes and multiprocessors are those of public reports, most of them from Windows or
// another driver than the catalogue's.
TEST(GpuCatalogue, KnowsRealCardsByWhatTheyReport) {
  const auto id = [](const char* name, std::int64_t mib, std::int64_t multiprocessors) {
    const Gpu* gpu = catalogued({.name = name,
                                 .capacity_bytes = mebibytes(mib).count(),
                                 .multiprocessors = multiprocessors});
    return gpu == nullptr ? "" : gpu->id;
  };
  EXPECT_EQ(id("NVIDIA GeForce RTX 4060 Ti", 16380, 34), "4060ti-16gb");
  EXPECT_EQ(id("NVIDIA GeForce RTX 4060 Ti", 8187, 34), "4060ti-8gb");
  EXPECT_EQ(id("NVIDIA GeForce RTX 3080", 10240, 68), "3080");
  EXPECT_EQ(id("NVIDIA GeForce RTX 3080 Laptop GPU", 8192, 48), "3080-laptop-8gb");
  EXPECT_EQ(id("NVIDIA GeForce RTX 3050", 5803, 18), "3050-6gb");
  EXPECT_EQ(id("NVIDIA RTX A5000", 24226, 64), "a5000-no-ecc");
  EXPECT_EQ(id("NVIDIA GH200 120GB", 97280, 132), "gh200");
  EXPECT_EQ(id("NVIDIA A100 80GB PCIe MIG 1g.10gb", 9728, 14), "mig-a100-80gb-1g.10gb");
  EXPECT_EQ(id("NVIDIA GB10", 124610, 48), "gb10");
  EXPECT_EQ(id("NVIDIA GeForce RTX 3050 A Laptop GPU", 4093, 14), "");
}

TEST(GpuCatalogue, ASliceHasItsShareOfTheCard) {
  const Gpu& whole = find_gpu("a100-40gb");
  const Gpu& slice = find_gpu("a100-40gb 3g.20gb");
  EXPECT_NEAR(slice.rates.fp16 / whole.rates.fp16, 42.0 / 108, 1e-3);
  EXPECT_NEAR(slice.rates.memory / whole.rates.memory, 0.5, 1e-3);
  EXPECT_NEAR(static_cast<double>(slice.card.clock_khz), 1'410'000, 1000);
  EXPECT_FALSE(slice.has_nvlink());
}

TEST(GpuCatalogue, ALaterCardDoesNotLowerAnothersShareOfPower) {
  for (const char* id : {"a100-40gb", "3060", "4060", "h100", "b200", "5090"}) {
    EXPECT_EQ(find_gpu(id).rates.power, 1) << id;
  }
}

TEST(GpuCatalogue, SuggestsOnlyCardsThatAnybodyCanHave) {
  const std::set<std::string> others = {"a800-80gb", "a800-pcie-80gb", "h800", "h20",
                                        "l20",       "gb10",           "thor"};
  for (const Gpu& gpu : built_in_gpus()) {
    const bool is_special = mentions(gpu.card.name, "MIG") || mentions(gpu.card.name, "Laptop") ||
                            others.contains(gpu.id);
    EXPECT_NE(may_be_suggested(gpu), is_special) << gpu.id;
  }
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
