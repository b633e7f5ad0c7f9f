#include <gtest/gtest.h>

#include <algorithm>

#include "program/backward.h"
#include "program/gradient_edges.h"
#include "program/passes.h"
#include "program/saves.h"
#include "tests/unit/stored_job.h"

namespace vramcast {
namespace {

OperatorFacts facts_named(const char* name) {
  pb::Operator op;
  op.set_name(name);
  return OperatorFacts(op);
}

TEST(Operators, ABareNameIsOnlyAtens) {
  EXPECT_TRUE(facts_named("aten::pad").is(Trait::kPads));
  EXPECT_FALSE(facts_named("pad").is(Trait::kPads));
  EXPECT_FALSE(facts_named("aten::pad_sequence").is(Trait::kPads));
  EXPECT_TRUE(facts_named("aten::_scaled_dot_product_flash_attention").is(Trait::kFusedAttention));
  EXPECT_FALSE(facts_named("aten::_scaled_dot_product_attention").is(Trait::kFusedAttention));
  EXPECT_FALSE(facts_named("aten::_fused_rms_norm").is(Trait::kFused));
}

TEST(Operators, WhatTheProbeRecordedOverridesTheTable) {
  pb::Operator op;
  op.set_name("aten::upsample_nearest2d");
  EXPECT_EQ(OperatorFacts(op).cast_policy, CastPolicy::kFloat);
  op.set_autocast(false);
  EXPECT_EQ(OperatorFacts(op).cast_policy, CastPolicy::kNone);
}

// `a * b`, with all tensors of one size, and its backward pass. Storages 1 and 2 are the factors,
// and 3 and 4 their gradients.
class Product : public testing::Test {
 protected:
  static constexpr std::uint32_t kMul = 1, kNode = 2;

  Product() {
    trace_.add_operators()->set_name("aten::mul");
    trace_.add_operators()->set_kind(pb::Operator::BACKWARD_NODE);
    for (const int count : {1, 2}) {
      pb::Values& values = *trace_.add_values();
      for (int i = 0; i < count; ++i) values.add_items()->mutable_tensor()->set_requires_grad(true);
    }
    for (int i = 0; i < 4; ++i) trace_.add_events()->mutable_allocate()->set_bytes(4);
  }

  pb::OperatorBegin& begin(std::uint32_t op, std::initializer_list<std::uint32_t> storages) {
    pb::OperatorBegin& call = *trace_.add_events()->mutable_operator_begin();
    call.set_operator_(op);
    call.mutable_arguments()->set_values(storages.size());
    call.mutable_arguments()->mutable_storages()->Add(storages.begin(), storages.end());
    return call;
  }
  void end() { trace_.add_events()->mutable_operator_end(); }

  // Each returns its event.
  int save_in_call(std::int64_t sequence, std::uint32_t number) {
    begin(kMul, {1, 2}).set_sequence(sequence);
    pb::Event& saved = *trace_.add_events();
    saved.mutable_saved()->mutable_tensor()->add_storages(1);
    saved.set_save(number);
    end();
    return trace_.events_size() - 2;
  }
  int release(std::uint32_t number) {
    pb::Event& released = *trace_.add_events();
    released.set_saved_released(1);
    released.set_save(number);
    return trace_.events_size() - 1;
  }

  void run_backward(bool with_edges) {
    save_in_call(0, 0);
    pb::OperatorBegin& node = begin(kNode, {});
    node.set_sequence(0);
    end();
    for (const std::uint32_t gradient : {3, 4}) {
      pb::OperatorBegin& leaf = begin(kNode, {gradient});
      end();
      if (!with_edges) continue;
      leaf.mutable_node()->set_id(gradient);
      node.mutable_node()->add_next(gradient);
      node.mutable_node()->add_inputs(0);
    }
  }

  [[nodiscard]] bool is_gradient_of(std::uint32_t gradient, std::uint32_t tensor) const {
    const pb::Tensor* shape = &trace_.values(0).items(0).tensor();
    return Program(trace_).edges().is_gradient_of({shape, StorageId{gradient}, 0},
                                                  {shape, StorageId{tensor}, 0});
  }
  [[nodiscard]] int save_ended_by(int event) const {
    return Program(trace_).saves().at(event)->event;
  }

 private:
  pb::Trace trace_;
};

TEST_F(Product, EdgesTellGradientsOfOneSizeApart) {
  run_backward(true);
  EXPECT_TRUE(is_gradient_of(3, 1));
  EXPECT_TRUE(is_gradient_of(4, 2));
  EXPECT_FALSE(is_gradient_of(3, 2));
  EXPECT_FALSE(is_gradient_of(4, 1));
}

TEST_F(Product, AnOlderTraceGoesBySize) {
  run_backward(false);
  EXPECT_TRUE(is_gradient_of(3, 1));
  EXPECT_TRUE(is_gradient_of(3, 2));
}

TEST_F(Product, AReleaseEndsTheSaveOfItsNumber) {
  const int first = save_in_call(0, 7);
  save_in_call(1, 8);
  EXPECT_EQ(save_ended_by(release(7)), first);
}

TEST_F(Product, WithoutNumbersItIsThatOfTheNodeThatRanOrElseTheLatest) {
  const int first = save_in_call(0, 0);
  save_in_call(1, 0);
  const int last = save_in_call(2, 0);
  begin(kNode, {}).set_sequence(0);
  end();
  EXPECT_EQ(save_ended_by(release(0)), first);
  EXPECT_EQ(save_ended_by(release(0)), last);
}

TEST(StoredProgram, HasOneTrainedModelWhoseGradientsArriveInEachPass) {
  const LoadedTrace trace(std::filesystem::path(VRAMCAST_SOURCES) / "traces/yolov3-bs16.vtrace");
  const Program program(*trace);
  ASSERT_EQ(program.models().trained().size(), 1);
  EXPECT_EQ(program.models().parameter_count(), kYoloParameters);
  EXPECT_EQ(program.models().main_calls().size(), 3);
  EXPECT_EQ(passes_of(program).size(), 3);
  EXPECT_EQ(std::ranges::count(program.backward().nodes(), true, &BackwardNode::is_last), 3);
  EXPECT_EQ(program.backward().arrivals().size(), 3 * program.models().parameters().size());
}

}  // namespace
}  // namespace vramcast
