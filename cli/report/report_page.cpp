#include "cli/report/report_page.h"

#include <fcntl.h>
#include <zlib.h>

#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <stdexcept>

#include "base/file.h"
#include "base/text.h"
#include "cli/report/page_html.h"
#include "cli/report/script_js.h"
#include "cli/report/style_css.h"

namespace vramcast::cli {
namespace {

bool is_report(const std::filesystem::path& path) {
  const std::string_view page = kReportPage;
  const std::string_view opening = page.substr(0, page.find("<html"));
  return File(path, O_RDONLY).read(opening.size()) == opening;
}

// Line breaks stay, for the code in advice.
void make_printable(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) make_printable(item);
  } else if (value.is_string()) {
    std::vector<std::string> lines = split(value.get_ref<const std::string&>(), '\n');
    for (std::string& line : lines) line = printable(line);
    value = joined(lines, "\n");
  }
}

std::string deflated(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string packed(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size,
               reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK) {
    throw std::runtime_error("there is not enough memory to compress the report");
  }
  packed.resize(size);
  return packed;
}

// It has no character that means anything in HTML, whatever a trace holds. Browsers need no
// padding.
std::string in_base64(const std::string& bytes) {
  namespace iterators = boost::archive::iterators;
  using Encoder = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
  return {Encoder(bytes.data()), Encoder(bytes.data() + bytes.size())};
}

}  // namespace

const OutputKind kReportOutput = {"report", is_report};

std::string report_page(Json data) {
  make_printable(data);
  std::string page = kReportPage;
  const auto fill = [&](std::string_view slot, std::string_view text) {
    page.replace(page.find(slot), slot.size(), text);
  };
  fill("{{script}}", kReportScript);
  fill("{{data}}", in_base64(deflated(quoted_json(data))));
  fill("{{style}}", kReportStyle);
  return page;
}

}  // namespace vramcast::cli
