#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "base/bytes.h"

namespace vramcast {

using Json = nlohmann::ordered_json;

// What is not known is null.
inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
inline Json or_null(std::optional<Bytes> bytes) { return bytes ? Json(bytes->count()) : Json(); }
inline Json or_null(std::optional<double> number) { return number ? Json(*number) : Json(); }
inline Json or_null(std::int64_t count) { return count == 0 ? Json() : Json(count); }

// On one line, with bytes that are not UTF-8 replaced.
inline std::string quoted_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline std::string answer_text(const Json& fields) {
  Json object = {{"schema", 1}};
  object.update(fields);
  // ASCII only, with bytes that are not UTF-8 replaced, since paths can hold anything.
  return object.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

inline void print_json(const Json& fields) { fmt::print("{}", answer_text(fields)); }

}  // namespace vramcast
