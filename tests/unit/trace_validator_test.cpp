#include "proto/trace_validator.h"

#include <gtest/gtest.h>

#include "tests/unit/refusal.h"

namespace vramcast {
namespace {

class Validator : public testing::Test {
 protected:
  Validator() {
    trace.mutable_provenance()->mutable_device();
    event().mutable_allocate()->set_bytes(8);
  }

  pb::Event& event() { return *trace.add_events(); }
  [[nodiscard]] std::string flaw() const { return find_flaw(trace).value_or(""); }

  pb::Trace trace;
};

TEST_F(Validator, OpenScopesAndUnknownEventsAreFine) {
  event().mutable_operator_begin();
  event();
  EXPECT_EQ(flaw(), "");
}

TEST_F(Validator, ASecondFree) {
  event().set_free(1);
  event().set_free(1);
  EXPECT_EQ(flaw(), "at event 3, it frees a storage that is not allocated");
}

TEST_F(Validator, NestingIsByThread) {
  event().mutable_operator_begin();
  event().set_thread(1);
  event().mutable_operator_end();
  EXPECT_PRED2(mentions, flaw(), "never began");
}

TEST_F(Validator, AStackThatCallsItself) {
  trace.add_frames()->set_caller(1);
  EXPECT_PRED2(mentions, flaw(), "before its caller");
}

TEST_F(Validator, StoragesWithoutTensors) {
  event().mutable_saved()->mutable_tensor()->add_storages(1);
  EXPECT_PRED2(mentions, flaw(), "do not match");
}

TEST_F(Validator, ADeviceThatCannotBe) {
  event().mutable_external()->set_device(-1);
  EXPECT_PRED2(mentions, flaw(), "impossible device");
}

TEST_F(Validator, ACounterpartThatComesLater) {
  pb::Allocate& request = *event().mutable_allocate();
  request.set_bytes(8);
  request.set_like(2);
  EXPECT_PRED2(mentions, flaw(), "before its allocation");
}

TEST_F(Validator, ALaunchWithoutItsTime) {
  trace.mutable_kernel_times()->add_launches(1);
  EXPECT_PRED2(mentions, flaw(), "kernel times");
}

TEST_F(Validator, AShapeThatWouldOverflow) {
  pb::Tensor& tensor = *trace.add_values()->add_items()->mutable_tensor();
  tensor.set_element_bytes(4);
  for (int i = 0; i < 3; ++i) tensor.add_sizes(std::int64_t{1} << 30);
  EXPECT_PRED2(mentions, flaw(), "impossible shape");
}

}  // namespace
}  // namespace vramcast
