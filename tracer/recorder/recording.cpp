#include "tracer/recorder/recording.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <optional>

namespace vramcast {
namespace {

// Never destroyed: another thread may be inside it when it is closed.
std::atomic<Recording*> open_recording = nullptr;

const std::int64_t* decode_tensor(const std::int64_t* word, pb::Tensor& tensor) {
  tensor.set_type(static_cast<std::uint32_t>(*word++));
  tensor.set_element_bytes(static_cast<std::int32_t>(*word++));
  tensor.set_offset(*word++);
  tensor.set_requires_grad(*word++ != 0);
  if (const std::int64_t device = *word++; device >= 0) {
    tensor.set_device(static_cast<std::int32_t>(device));
  }
  const std::int64_t rank = *word++;
  tensor.mutable_sizes()->Add(word, word + rank);
  tensor.mutable_strides()->Add(word + rank, word + 2 * rank);
  return word + 2 * rank;
}

// Returns the word after the value.
const std::int64_t* decode(const std::int64_t* word, pb::Value& value) {
  switch (static_cast<ValueTag>(*word++)) {
    case kNoneTag:
      return word;
    case kIntegerTag:
      value.set_integer(*word);
      break;
    case kRealTag:
      value.set_real(std::bit_cast<double>(*word));
      break;
    case kBooleanTag:
      value.set_boolean(*word != 0);
      break;
    case kTextTag:
      value.set_text(static_cast<std::uint32_t>(*word));
      break;
    case kListTag: {
      pb::Values& list = *value.mutable_list();
      for (std::int64_t left = *word++; left > 0; --left) word = decode(word, *list.add_items());
      return word;
    }
    case kTensorTag:
      return decode_tensor(word, *value.mutable_tensor());
  }
  return word + 1;
}

template <typename Map, typename Key>
std::uint32_t number_in(Map& numbers, const Key& key) {
  return numbers.try_emplace(key, static_cast<std::uint32_t>(numbers.size())).first->second;
}

}  // namespace

// Two words at a time, so that the multiplications overlap.
size_t Recording::WordsHash::operator()(std::span<const std::int64_t> words) const {
  std::uint64_t even = words.size();
  std::uint64_t odd = words.back();
  for (size_t i = 1; i < words.size(); i += 2) {
    even = mixed(even, words[i - 1]);
    odd = mixed(odd, words[i]);
  }
  return mixed(mixed(0, even), odd);
}

Recording* Recording::current() { return open_recording; }

void Recording::open(const std::filesystem::path& path) {
  open_recording = new Recording(path);
  // A DataLoader's workers have neither the writing thread nor any use of the device.
  pthread_atfork(nullptr, nullptr, [] { open_recording = nullptr; });
}

void Recording::flush() {
  if (Recording* recording = current()) recording->stream_.flush();
}

void Recording::close() {
  if (Recording* recording = open_recording.exchange(nullptr)) recording->stream_.stop();
}

std::uint32_t Recording::calling_thread() {
  thread_local std::optional<std::uint32_t> number;
  if (!number) number = thread_count_++;
  return *number;
}

void Recording::catch_up() {
  const std::lock_guard in_order(catching_up_);
  {
    const std::lock_guard lock(waiting_mutex_);
    std::swap(waiting_, being_made_);
  }
  // A few at a time, so that a thread that needs a table is not held up.
  constexpr int kCallsTogether = 32;
  while (!being_made_.all_made()) {
    const std::lock_guard lock(mutex_);
    for (int i = 0; i < kCallsTogether && !being_made_.all_made(); ++i)
      being_made_.make_next(*this, thread_);
  }
  being_made_.clear();
}

pb::Event& Recording::event_before_settling() {
  if (std::exchange(last_thread_, thread_) != thread_) chunk().add_events()->set_thread(thread_);
  return *chunk().add_events();
}

void Recording::add_unclaimed(int device, std::int64_t bytes) {
  Unclaimed& own = unclaimed_[thread_];
  own.by_device[device] += bytes;
  own.since = requests_;
}

// The allocator works under a lock, and reports a segment before its thread goes on. So if another
// thread has since made two requests, what a thread has left unclaimed is no segment.
void Recording::note_request() {
  ++requests_;
  for (auto one = unclaimed_.begin(); one != unclaimed_.end();) {
    const auto& [thread, unclaimed] = *one++;
    if (requests_ > unclaimed.since + 1) settle_unclaimed(thread);
  }
}

void Recording::settle_all_unclaimed() {
  while (!unclaimed_.empty()) settle_unclaimed(unclaimed_.begin()->first);
}

void Recording::settle_unclaimed(std::uint32_t thread) {
  const auto unclaimed = unclaimed_.extract(thread);
  if (unclaimed.empty()) return;
  for (auto [device, bytes] : unclaimed.mapped().by_device) {
    // The program's own profiler can end CUPTI's reports, and leave segments unmatched.
    bytes = std::max(bytes, -external_[device]);
    if (bytes == 0) continue;
    external_[device] += bytes;
    pb::Event& event = event_before_settling();
    if (device == 0) {
      event.set_external_bytes(bytes);
    } else {
      event.mutable_external()->set_bytes(bytes);
      event.mutable_external()->set_device(device);
    }
  }
}

std::uint32_t Recording::string(std::string_view text) {
  if (const auto found = strings_.find(text); found != strings_.end()) return found->second;
  chunk().add_strings(text.data(), text.size());
  return strings_.emplace(text, strings_.size() + 1).first->second;
}

std::uint32_t Recording::stream(const void* handle) { return number_in(streams_, handle); }

std::uint32_t Recording::pool(std::uint64_t first, std::uint64_t second) {
  return number_in(pools_, std::pair{first, second});
}

void Recording::fill(pb::Operands& operands, const EncodedOperands& encoded) {
  if (encoded.word_count == 0) return;
  const std::span key(encoded.words, encoded.word_count);
  auto found = values_.find(key);
  if (found == values_.end()) {
    pb::Values& values = *chunk().add_values();
    const std::int64_t* end = encoded.words + encoded.word_count;
    for (const std::int64_t* word = encoded.words; word < end;) {
      word = decode(word, *values.add_items());
    }
    found = values_.emplace(Words(key.begin(), key.end()), ++value_count_).first;
    value_bytes_ += key.size_bytes();
  }
  operands.set_values(found->second);
  auto& storages = *operands.mutable_storages();
  storages.Reserve(static_cast<int>(encoded.storage_count));
  for (size_t i = 0; i < encoded.storage_count; ++i) {
    storages.AddAlreadyReserved(storage(encoded.storages[i]));
  }
}

// An optimizer's arguments differ at every step, so the table would grow for as long as the run.
void Recording::trim_values() {
  constexpr size_t kMostBytes = size_t{32} << 20U;
  if (value_bytes_ < kMostBytes) return;
  values_.clear();
  value_bytes_ = 0;
  stream_.start_values_anew(value_count_ + 1);
}

std::uint32_t Recording::storage(const void* address) const {
  const auto found = storages_.find(address);
  return found == storages_.end() ? 0 : found->second;
}

std::uint32_t Recording::remove_storage(const void* address) {
  const std::uint32_t removed = storage(address);
  storages_.erase(address);
  return removed;
}

}  // namespace vramcast
