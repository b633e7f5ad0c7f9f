#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "tracer/recorder/recorder.h"

namespace vramcast {

class Recording;

// Calls to the recording that wait for the writing thread. The program's threads then only copy a
// few words for each event; looking things up and building messages would miss their caches.
class DeferredCalls {
 public:
  // `action(recording, operands)` must hold no pointer to anything that may go away.
  template <typename Action>
  void add(std::uint32_t thread, const Action& action, const EncodedOperands& operands) {
    static_assert(std::is_trivially_copyable_v<Action> && alignof(Action) <= sizeof(Word));
    constexpr size_t kActionWords = (sizeof(Action) + sizeof(Word) - 1) / sizeof(Word);
    const Header header = {
        [](const void* stored, Recording& recording, const EncodedOperands& given) {
          (*static_cast<const Action*>(stored))(recording, given);
        },
        thread, kActionWords, static_cast<std::uint32_t>(operands.word_count),
        static_cast<std::uint32_t>(operands.storage_count)};
    Word* at = extend(kHeaderWords + kActionWords + operands.word_count + operands.storage_count);
    std::memcpy(at, &header, sizeof header);
    std::memcpy(at += kHeaderWords, &action, sizeof action);
    if (operands.word_count == 0) return;
    std::memcpy(at += kActionWords, operands.words, operands.word_count * sizeof(Word));
    if (operands.storage_count == 0) return;
    std::memcpy(at + operands.word_count, operands.storages, operands.storage_count * sizeof(Word));
  }

  [[nodiscard]] size_t bytes() const { return used_ * sizeof(Word); }
  [[nodiscard]] bool all_made() const { return made_ == used_; }
  void clear() { used_ = made_ = 0; }

  // Makes the next call, after setting `thread` to its caller's.
  void make_next(Recording& recording, std::uint32_t& thread) {
    Header header{};
    std::memcpy(&header, &words_[made_], sizeof header);
    const Word* action = &words_[made_] + kHeaderWords;
    const Word* words = action + header.action_words;
    made_ += kHeaderWords + header.action_words + header.word_count + header.storage_count;
    thread = header.thread;
    header.call(
        action, recording,
        {words, header.word_count, reinterpret_cast<const void* const*>(words + header.word_count),
         header.storage_count});
  }

 private:
  using Word = std::int64_t;
  struct Header {
    void (*call)(const void* action, Recording& recording, const EncodedOperands& operands);
    std::uint32_t thread, action_words, word_count, storage_count;
  };
  static constexpr size_t kHeaderWords = sizeof(Header) / sizeof(Word);

  Word* extend(size_t count) {
    if (used_ + count > words_.size()) words_.resize(2 * (used_ + count));
    used_ += count;
    return &words_[used_ - count];
  }

  std::vector<Word> words_;
  size_t used_ = 0;
  size_t made_ = 0;
};

}  // namespace vramcast
