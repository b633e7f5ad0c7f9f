#pragma once

// The TOML that users write or commit: suites, baselines and catalogues. Every fault is an
// InputError with the line and the key.

#include <toml++/toml.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace vramcast {

// A key and its value. The file must outlive it.
class Entry {
 public:
  Entry(std::string key, const toml::node& node) : key_(std::move(key)), node_(&node) {}

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] const toml::node& node() const { return *node_; }
  // "vramcast.toml:12".
  [[nodiscard]] std::string place() const;
  [[noreturn]] void refuse(std::string_view fault) const;
  [[noreturn]] void refuse_as_unknown(std::span<const std::string_view> known) const;

  [[nodiscard]] std::string text() const;
  // Text, or a whole number as it would be typed for a flag.
  [[nodiscard]] std::string word() const;
  // A list of those, or a single one.
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] std::int64_t number(std::int64_t least, std::int64_t most) const;
  [[nodiscard]] double real(double least, double most) const;
  // Of a table, in the order of the file.
  [[nodiscard]] std::vector<Entry> entries() const;
  // Of a list of tables, each under this key.
  [[nodiscard]] std::vector<Entry> tables() const;

  // Refuses a version of the file's format that is past `newest`.
  void check_format(std::int64_t newest) const;

 private:
  std::string key_;
  const toml::node* node_;
};

toml::table read_toml_file(const std::filesystem::path& path, Bytes limit);

}  // namespace vramcast
