#include "cli/source_text.h"

#include <algorithm>
#include <boost/crc.hpp>
#include <charconv>

#include "base/file.h"
#include "base/json.h"
#include "base/secrets.h"
#include "base/text.h"
#include "proto/trace_tables.h"

namespace vramcast::cli {

namespace {

constexpr std::string_view kCell = ":cell ";  // as in "train.ipynb:cell 3:5"

size_t number_at(std::string_view text, size_t place) {
  size_t number = 0;
  std::from_chars(text.begin() + place, text.end(), number);
  return number;
}

std::string code_cell(const std::string& notebook, size_t number) try {
  const Json parsed = Json::parse(notebook);
  for (const Json& cell : parsed.at("cells")) {
    if (cell.at("cell_type") != "code" || --number != 0) continue;
    std::string text;
    for (const Json& part : cell.at("source")) text += part.get<std::string>();  // or one string
    return text;
  }
  return {};
} catch (const Json::exception&) {
  return {};
}

}  // namespace

std::string source_text(const pb::Trace& trace, const std::string& line) {
  constexpr std::uintmax_t kLargestFile = 16 << 20;  // a notebook holds its pictures
  constexpr size_t kLongestLine = 200;
  const size_t colon = line.rfind(':');
  const size_t cell = line.rfind(kCell, colon);
  const std::string name = line.substr(0, std::min(cell, colon));
  const auto file = std::ranges::find(trace.source_files(), name, [&](const pb::SourceFile& one) {
    return entry(trace.strings(), one.name());
  });
  std::error_code error;
  if (file == trace.source_files().end() || std::filesystem::file_size(name, error) > kLargestFile)
    return {};
  const std::string text = read_file(name).value_or("");
  boost::crc_32_type checksum;
  checksum.process_bytes(text.data(), text.size());
  if (checksum.checksum() != file->crc32()) return {};
  const size_t number = number_at(line, colon + 1);
  const std::vector<std::string> lines = split(
      cell == std::string::npos ? text : code_cell(text, number_at(line, cell + kCell.size())),
      '\n');
  if (number == 0 || number > lines.size()) return {};
  const std::array words = {std::string(trimmed(lines[number - 1]))};
  return Secrets(words).shown_command()[0].substr(0, kLongestLine);
}

}  // namespace vramcast::cli
