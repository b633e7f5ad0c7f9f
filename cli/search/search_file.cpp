#include "cli/search/search_file.h"

#include <fcntl.h>

#include <algorithm>

#include "base/input_error.h"
#include "base/typed_file.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

// A shell may have saved it as UTF-16.
bool is_search(const std::filesystem::path& path) {
  constexpr size_t kBytesToTell = 256;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start = File(path, O_RDONLY).read(kBytesToTell);
  std::erase_if(start, [](char one) { return one <= ' '; });
  return start.starts_with(R"({"schema":1,"search":)");
}

}  // namespace

const OutputKind kSearchOutput = {"search's result", is_search};

void write_search(OutputFile& output, const Json& answer) {
  File file(output.partial(), O_WRONLY);
  file.write(answer_text(answer));
  file.sync();
  if (const auto earlier = output.finish()) {
    say("the result that was there is now " + earlier->filename().string());
  }
}

Json read_search(const std::filesystem::path& path) {
  constexpr int kDeepest = 16;
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) throw InputError("{} is nested deeper than any search", path.string());
    return true;
  };
  try {
    Json answer = Json::parse(read_typed_file(path, mebibytes(64)), limit_depth);
    for (const char* list : {"options", "rejected"}) {
      for (const Json& one : answer.at(list).get_ref<const Json::array_t&>()) {
        std::ignore = one.at("gpu").get<std::string>() + one.at("verdict").get<std::string>();
      }
    }
    return answer;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError("{} is a search's result, but is damaged: {}", path.string(),
                     cause.substr(cause.find(']') + 2));
  }
}

}  // namespace vramcast::cli
