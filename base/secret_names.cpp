#include "base/secret_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

namespace vramcast {
namespace {

// Each list has a space on both sides of every word.

// Secret wherever they stand in a name, and as the end of a longer word, as in PGPASSWORD.
constexpr std::array<std::string_view, 10> kSecretEndings = {
    "password", "passwd",  "passphrase", "secret",      "secrets",
    "apikey",   "apikeys", "credential", "credentials", "webhook"};

// Secret as the last word of a name, unless one of kTrainingWords comes before.
constexpr std::string_view kSecretLastWords =
    " token key pass pwd pw pat auth authorization bearer cookie jwt sas sig signature ";

// They make the token or key after them a secret, whatever else the name holds.
constexpr std::string_view kAccessWords =
    " access api auth bearer client hf hub huggingface private refresh session wandb ";

// What a token, a key or a pass is of in training, and what makes a flag a switch.
constexpr std::string_view kTrainingWords =
    " answer audio backward bos cache caption checkpoint ckpt class cls column completion cond"
    " content context dict doc ema end eod eol eos eot feature field first forward group id ignore"
    " image img index initializer input instance label last loss mask max message messages meta"
    " metadata metric min monitor multi n new next no num output pad padding partition per"
    " placeholder prefix primary prompt public query question response reward rng score second sep"
    " single sort sos source special speech split src start state stop suffix target text tgt"
    " think trigger two unk video vision weight weights ";

// As the last word, they say where a secret is or what kind it is.
constexpr std::string_view kAboutSecrets =
    " arn dir env file folder json length name path py sh type var yaml yml ";

bool is_listed(std::string_view list, const std::string& word) {
  return list.find(" " + word + " ") != std::string_view::npos;
}

// {"hub", "token"} for --hub_token, HUB_TOKEN_2 and hubToken.
std::vector<std::string> words_in_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = '-';
  for (const unsigned char c : name) {
    if (std::isalpha(c) != 0) {
      const bool is_hump = std::islower(before) != 0 && std::isupper(c) != 0;
      if (std::isalpha(before) == 0 || is_hump) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(c));
    }
    before = c;
  }
  return words;
}

bool has_secret_ending(const std::string& word) {
  return std::ranges::any_of(kSecretEndings,
                             [&](std::string_view one) { return word.ends_with(one); });
}

// "hftoken" as {"hf", "token"}.
void split_last_word(std::vector<std::string>& words) {
  for (const std::string_view end : {"token", "key"}) {
    std::string& last = words.back();
    if (last.size() <= end.size() || !last.ends_with(end)) continue;
    last.resize(last.size() - end.size());
    words.emplace_back(end);
  }
}

}  // namespace

bool names_a_secret(std::string_view name) {
  std::vector<std::string> words = words_in_name(name);
  if (words.empty() || is_listed(kAboutSecrets, words.back())) return false;
  if (std::ranges::any_of(words, has_secret_ending)) return true;
  split_last_word(words);
  for (size_t i = 1; i < words.size(); ++i) {
    if (is_listed(" token key keys ", words[i]) && is_listed(kAccessWords, words[i - 1]))
      return true;
  }
  // An unknown kind of token counts as secret, since hiding too much does the smaller harm.
  return is_listed(kSecretLastWords, words.back()) &&
         (words.size() == 1 || !is_listed(kTrainingWords, words[words.size() - 2]));
}

}  // namespace vramcast
