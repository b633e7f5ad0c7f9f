#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vramcast {

// The secrets among a command's words, and how to show the command, or text that may quote it, with
// *** in their place.
//
// A secret is known in one of three ways:
//   by the name before it    --token X, HF_TOKEN=X, ?api_key=X, "password": "X", Bearer X
//   by its place in a URL    https://user:X@host
//   by its shape             hf_..., ghp_..., sk-...
// All three are looked for inside each word too, since a word may be a script for `sh -c`, or JSON.
// Other text, such as an exception's message, is prose, in which "key: ..." means nothing. It is
// searched for the command's own secrets, and for URLs and shapes.
class Secrets {
 public:
  explicit Secrets(std::span<const std::string> command);

  [[nodiscard]] const std::vector<std::string>& shown_command() const { return shown_command_; }

  [[nodiscard]] std::string hidden_in(std::string_view text) const;

  // Whether the text holds one that is too long to be there by chance.
  [[nodiscard]] bool are_quoted_in(std::string_view text) const;

 private:
  std::vector<std::string> shown_command_;
  std::vector<std::string> values_;
};

}  // namespace vramcast
