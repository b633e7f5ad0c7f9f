#include "base/typed_file.h"

#include <fcntl.h>
#include <iconv.h>

#include "base/file.h"
#include "base/input_error.h"

namespace vramcast {
namespace {

std::string from_utf16(std::string raw, const std::filesystem::path& path) {
  std::string text(raw.size() * 2, '\0');
  char* in = raw.data();
  char* out = text.data();
  size_t unread = raw.size();
  size_t room = text.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  ::iconv(converter, &in, &unread, &out, &room);
  ::iconv_close(converter);
  if (unread > 0) throw InputError("{} is not valid UTF-16; save it as UTF-8", path.string());
  text.resize(text.size() - room);
  return text;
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
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(text, path);
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  return with_plain_line_ends(text);
}

}  // namespace vramcast
