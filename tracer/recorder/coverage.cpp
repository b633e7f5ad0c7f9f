#include "tracer/recorder/recorder.h"
#include "tracer/recorder/recording.h"

namespace {

template <typename Action>
void with_coverage(Action action) {
  vramcast::Recording::with(
      [&](vramcast::Recording& recording) { action(*recording.chunk().mutable_coverage()); });
}

}  // namespace

using vramcast::pb::Coverage;

void vramcast_passed_over(std::int64_t steps, std::int64_t piled_bytes, bool has_passed_over) {
  with_coverage([&](Coverage& coverage) {
    coverage.set_steps_passed_over(steps);
    coverage.set_piled_bytes(piled_bytes);
    coverage.set_has_passed_over(has_passed_over);
  });
}

void vramcast_leap(std::uint32_t after, std::int64_t steps) {
  with_coverage([&](Coverage& coverage) {
    Coverage::Leap& leap = *coverage.add_leaps();
    leap.set_after(after);
    leap.set_steps(steps);
  });
}

void vramcast_unseen(const char* what) {
  with_coverage([&](Coverage& coverage) { coverage.add_unseen(what); });
}

void vramcast_tail(const char* source, std::int64_t seen, std::int64_t unseen, std::int64_t count,
                   const std::int64_t* largest) {
  with_coverage([&](Coverage& coverage) {
    Coverage::Tail& tail = *coverage.add_tails();
    tail.set_source(source);
    tail.set_seen(seen);
    tail.set_unseen(unseen);
    tail.mutable_largest()->Add(largest, largest + count);
  });
}

// In its turn, since Python may collect while this thread holds the recording's lock.
void vramcast_collected(std::int64_t bytes) {
  vramcast::Recording::later([=](vramcast::Recording& recording) {
    recording.chunk().mutable_coverage()->add_collected_bytes(bytes);
  });
}

void vramcast_card_question(const char* source, bool is_users, bool is_of_model) {
  with_coverage([&](Coverage& coverage) {
    Coverage::CardQuestion& question = *coverage.add_card_questions();
    question.set_source(source);
    question.set_is_users(is_users);
    question.set_is_of_model(is_of_model);
  });
}
