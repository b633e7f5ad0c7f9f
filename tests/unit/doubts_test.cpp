#include "simulator/doubts.h"

#include <gtest/gtest.h>

#include <set>

#include "base/file.h"

namespace vramcast {
namespace {

TEST(Doubts, BoundsAddUpUntilOneIsUnknown) {
  std::vector<Doubt> doubts = {{DoubtId::kContext, "", ErrorBound::either_way(Bytes(5))},
                               {DoubtId::kGrowth, "", ErrorBound::up_to(Bytes(2))}};
  EXPECT_EQ(total_bound(doubts).more, Bytes(7));
  doubts.insert(doubts.begin(), {DoubtId::kNoStep, "", ErrorBound::unknown()});
  EXPECT_EQ(total_bound(doubts).more, std::nullopt);
  EXPECT_EQ(total_bound(doubts).less, Bytes(5));
}

TEST(Doubts, EachHasANameOfItsOwnThatTheManualExplains) {
  std::string manual;
  for (const auto& page : std::filesystem::recursive_directory_iterator(VRAMCAST_SOURCES "/docs")) {
    if (page.path().extension() == ".md") manual += read_file(page).value();
  }
  std::set<std::string_view> names;
  for (const DoubtKind& kind : doubt_kinds()) {
    EXPECT_TRUE(names.insert(kind.name).second) << kind.name;
    EXPECT_NE(manual.find("`" + std::string(kind.name) + "`"), std::string::npos) << kind.name;
  }
}

}  // namespace
}  // namespace vramcast
