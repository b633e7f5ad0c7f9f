#include "base/typed_file.h"

#include <fcntl.h>
#include <iconv.h>

#include <algorithm>
#include <cstdlib>

#include "base/input_error.h"

namespace vramcast {
namespace {

struct Decoded {
  std::string text;
  bool whole = true;
};

Decoded from_utf16(std::string raw, const char* encoding) {
  Decoded decoded{std::string(raw.size() * 2, '\0')};
  char* in = raw.data();
  char* out = decoded.text.data();
  size_t unread = raw.size();
  size_t room = decoded.text.size();
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  while (unread > 0) {
    ::iconv(converter, &in, &unread, &out, &room);
    const size_t broken = std::min<size_t>(unread, 2);
    decoded.whole = decoded.whole && broken == 0;
    in += broken;
    unread -= broken;
  }
  ::iconv_close(converter);
  decoded.text.resize(decoded.text.size() - room);
  return decoded;
}

bool has_utf16_mark(std::string_view raw) {
  return raw.starts_with("\xFF\xFE") || raw.starts_with("\xFE\xFF");
}

// Null for anything but UTF-16, in which every other byte of ASCII is zero.
const char* utf16_encoding(std::string_view raw) {
  if (has_utf16_mark(raw)) return "UTF-16";
  const std::string_view start = raw.substr(0, 4096);
  std::ptrdiff_t odd_zeros_ahead = 0;
  for (size_t i = 0; i < start.size(); ++i) {
    if (start[i] == '\0') odd_zeros_ahead += i % 2 == 1 ? 1 : -1;
  }
  if (std::abs(odd_zeros_ahead) <= std::ssize(start) / 16) return nullptr;
  return odd_zeros_ahead > 0 ? "UTF-16LE" : "UTF-16BE";
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  char last = '\0';
  for (const char c : text) {
    if (c != '\n' || last != '\r') plain.push_back(c == '\r' ? '\n' : c);
    last = c;
  }
  return plain;
}

}  // namespace

std::string read_typed_file(const std::filesystem::path& path, Bytes limit) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  std::string text = File(path, O_RDONLY).read(static_cast<size_t>(limit.count()) + 1);
  if (std::ssize(text) > limit.count()) {
    throw InputError("{} is past the limit of {} for such a file", path.string(), to_string(limit));
  }
  if (has_utf16_mark(text)) {
    Decoded decoded = from_utf16(text, "UTF-16");
    if (!decoded.whole) throw InputError("{} is not valid UTF-16; save it as UTF-8", path.string());
    text = std::move(decoded.text);
  }
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  return with_plain_line_ends(text);
}

std::string read_log(File file, std::string_view name, Bytes limit) {
  constexpr size_t kPiece = size_t{1} << 20;
  const auto most = static_cast<size_t>(limit.count());
  const bool too_large = file.size() > most;
  std::string text;
  for (size_t wanted = 0; !too_large && text.size() == wanted && wanted <= most; wanted += kPiece) {
    text += file.read(kPiece);
  }
  if (too_large || text.size() > most) {
    throw InputError("{} is past the limit of {} for a log; pass its end, as with tail -c 10M",
                     name, to_string(limit));
  }
  if (const char* encoding = utf16_encoding(text)) text = from_utf16(text, encoding).text;
  return with_plain_line_ends(text);
}

}  // namespace vramcast
