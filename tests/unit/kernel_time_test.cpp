#include "simulator/timing/kernel_time.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace vramcast {
namespace {

ProductWork matmul(double m, double n, double k, Math math = Math::kFp32) {
  const double element = math == Math::kFp32 || math == Math::kTf32 ? 4 : 2;
  return {.math = math, .m = m, .n = n, .k = k, .bytes = element * (m * k + k * n + m * n)};
}

double seconds(const char* gpu, const Work& work) {
  return KernelTimer(find_gpu(gpu))(work).total();
}

TEST(KernelTime, NoProductIsFarPastItsCardsPeaks) {
  std::mt19937 random(0);  // NOLINT(cert-msc*)
  const auto size = [&] {
    return std::round(std::exp2(std::uniform_real_distribution(0.0, 15.0)(random)));
  };
  for (const Gpu& gpu : gpu_catalogue()) {
    for (int i = 0; i < 200; ++i) {
      const ProductWork work =
          matmul(size(), size(), size(), i % 2 == 0 ? Math::kFp32 : Math::kFp16);
      const double peak = std::max(gpu.rates.fp32, work.math == Math::kFp16 ? gpu.rates.fp16 : 0);
      const double time = KernelTimer(gpu)(work).total();
      // Cards boost past their rated clocks, by up to a tenth.
      ASSERT_GE(time, 0.89 * 2 * work.m * work.n * work.k / peak) << gpu.id;
      if (work.bytes > 10.0 * static_cast<double>(gpu.card.l2_bytes)) {
        ASSERT_GE(time, 0.89 * work.bytes / gpu.rates.memory) << gpu.id;
      }
    }
  }
}

TEST(KernelTime, TensorCoresServeOnlyTheTypesThatACardHasThemFor) {
  const auto gain = [](const char* gpu, Math math) {
    return seconds(gpu, matmul(8192, 8192, 8192)) / seconds(gpu, matmul(8192, 8192, 8192, math));
  };
  EXPECT_GT(gain("a100-40gb", Math::kTf32), 4);
  EXPECT_GT(gain("a100-40gb", Math::kBf16), 8);
  EXPECT_GT(gain("v100-16gb", Math::kFp16), 4);
  EXPECT_DOUBLE_EQ(gain("v100-16gb", Math::kTf32), 1);
  EXPECT_LT(gain("v100-16gb", Math::kBf16), 1.2);
  EXPECT_LT(gain("1080ti", Math::kFp16), 1.2);
}

TEST(KernelTime, AFewTilesCannotFillTheCard) {
  const double one_tile = seconds("a100-40gb", matmul(128, 16, 100));
  EXPECT_LT(seconds("a100-40gb", matmul(128 * 100, 16, 100)), 10 * one_tile);
}

TEST(KernelTime, SaysWhatLimitsAKernel) {
  const KernelTimer timer(find_gpu("a100-40gb"));
  EXPECT_EQ(timer(matmul(4096, 4096, 4096)).memory, 0);
  EXPECT_EQ(timer(matmul(1, 16384, 16384, Math::kFp16)).compute, 0);
  EXPECT_EQ(timer(StreamingWork{.bytes = 1e9, .elements = 1e8}).compute, 0);
  EXPECT_DOUBLE_EQ(timer(TransferWork{true, 3e9}).link, 0.01);
}

TEST(KernelTime, APowerLimitSlowsProducts) {
  const ProductWork work = matmul(8192, 8192, 8192);
  // Their rated fp32 peaks are within a tenth of each other, at 70 and 215 watts.
  EXPECT_GT(seconds("t4", work), 1.5 * seconds("2070super", work));
}

}  // namespace
}  // namespace vramcast
