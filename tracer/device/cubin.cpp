#include "tracer/device/cubin.h"

#include <elf.h>

#include <cstring>
#include <iterator>
#include <optional>
#include <sstream>
#include <string_view>

namespace vramcast::device {
namespace {

template <typename Value>
Value read_at(const char* bytes, size_t offset) {
  Value value{};
  std::memcpy(&value, bytes + offset, sizeof value);
  return value;
}

// A kernel's section ".nv.info.NAME" is a list of records, as `cuobjdump -elf` prints them: a
// format, an attribute and two bytes, which in one format are the length of what follows.
std::optional<std::vector<std::uint16_t>> read_parameters(const char* records, size_t bytes) {
  constexpr std::uint8_t kSizedFormat = 4;
  constexpr std::uint8_t kParameterInfo = 0x17;
  constexpr unsigned kSizeShift = 18;
  std::vector<std::uint16_t> positions;
  for (size_t at = 0; at + 4 <= bytes;) {
    const bool is_sized = read_at<std::uint8_t>(records, at) == kSizedFormat;
    if (is_sized && read_at<std::uint8_t>(records, at + 1) == kParameterInfo) {
      const std::uint32_t size = read_at<std::uint32_t>(records, at + 12) >> kSizeShift;
      if (size > sizeof(void*)) return std::nullopt;
      if (size == sizeof(void*)) positions.push_back(read_at<std::uint16_t>(records, at + 8));
    }
    at += 4 + (is_sized ? read_at<std::uint16_t>(records, at + 2) : 0);
  }
  return positions.empty() ? std::nullopt : std::optional(positions);
}

// What vramcast/libraries/compiling.py writes in place of machine code: a name, and then the
// positions.
constexpr std::string_view kOutline = "vramcast-kernel ";

PointerParameters read_outline(const char* text) {
  std::istringstream words(text);
  std::string name;
  words >> name;
  using Numbers = std::istream_iterator<std::uint16_t>;
  return {{name, {Numbers(words), Numbers()}}};
}

}  // namespace

PointerParameters pointer_parameters(const void* image) {
  const char* bytes = static_cast<const char*>(image);
  if (bytes != nullptr && std::strncmp(bytes, kOutline.data(), kOutline.size()) == 0) {
    return read_outline(bytes + kOutline.size());
  }
  if (bytes == nullptr || std::strncmp(bytes, ELFMAG, SELFMAG) != 0) return {};
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  const auto section = [&](size_t index) {
    return read_at<Elf64_Shdr>(bytes, header.e_shoff + index * header.e_shentsize);
  };
  const char* names = bytes + section(header.e_shstrndx).sh_offset;
  constexpr std::string_view kPrefix = ".nv.info.";
  PointerParameters found;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const std::string_view name = names + section(i).sh_name;
    if (!name.starts_with(kPrefix)) continue;
    if (auto positions = read_parameters(bytes + section(i).sh_offset, section(i).sh_size)) {
      found.emplace(name.substr(kPrefix.size()), std::move(*positions));
    }
  }
  return found;
}

}  // namespace vramcast::device
