#include "tracer/uploads/upload_commands.h"

#include <unistd.h>

#include <algorithm>
#include <initializer_list>

#include "tracer/uploads/curl_config.h"

namespace vramcast::uploads {
namespace {

using Words = std::span<const std::string_view>;
using Names = std::initializer_list<std::string_view>;
constexpr size_t kNowhere = std::string_view::npos;

bool is_among(std::string_view word, Names names) {
  return std::ranges::find(names, word) != names.end();
}

bool starts_with_any(std::string_view word, Names starts) {
  return std::ranges::any_of(starts, [&](std::string_view one) { return word.starts_with(one); });
}

bool is_option(std::string_view word) { return word.size() > 1 && word[0] == '-'; }

// "s3://bucket/key" or "user@host:path".
bool is_remote(std::string_view word) {
  return !is_option(word) && word.find(':') < word.find_first_of("/ ={") &&
         !word.starts_with("file:");
}

std::string host_in(std::string_view address) {
  if (const size_t scheme = address.find("://"); scheme != kNowhere) {
    address.remove_prefix(scheme + 3);
  }
  address = address.substr(0, address.find_first_of("/?"));
  address.remove_prefix(address.rfind('@') + 1);
  return std::string(address.substr(0, address.find(':')));
}

// The value of the option at `at`, whose name has this length.
std::string_view option_value(Words words, size_t at, size_t length) {
  std::string_view value = words[at].substr(length);
  if (value.empty()) return at + 1 < words.size() ? words[at + 1] : "";
  return value.substr(value.starts_with('=') ? 1 : 0);
}

bool method_writes(std::string_view method) {
  return !is_among(method, {"GET", "HEAD", "OPTIONS", "PROPFIND", "get", "head", ""});
}

constexpr size_t kLongestCredentials = 16384;

// What a call of curl or wget would send.
struct WebRequest {
  bool writes = false;
  bool sends_file = false;  // as it is, or in a form
  std::string data;         // its fields, each after a '&'; only the start of a file's

  void add(std::string_view fields) { data.append("&").append(fields); }
  void add_file(std::string_view path) {
    const std::string fields = start_of_file(std::string(path), kLongestCredentials);
    sends_file |= fields.empty();
    add(fields);
  }
};

// The value of the long option at `at`.
std::string_view long_value(Words words, size_t at) {
  return option_value(words, at, std::min(words[at].find('='), words[at].size()));
}

WebRequest curl_request(Words words) {
  WebRequest request;
  bool data_is_query = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (!is_option(word)) continue;
    const bool is_long = word[1] == '-';
    const size_t last = is_long ? kNowhere : word.find_first_of(kCurlTakesValue);
    const char letter = last == kNowhere ? '\0' : word[last];
    const std::string_view value =
        last == kNowhere ? long_value(words, i) : option_value(words, i, last + 1);
    if (letter == 'T' || letter == 'F' || starts_with_any(word, {"--upload-file", "--form"})) {
      request.writes = request.sends_file = true;
    } else if (letter == 'X' || word.substr(0, word.find('=')) == "--request") {
      request.writes |= method_writes(value);
    } else if (letter == 'd' || starts_with_any(word, {"--data", "--json"})) {
      value.starts_with('@') ? request.add_file(value.substr(1)) : request.add(value);
    }
    data_is_query |= is_long ? word == "--get" : word.find('G') < last;
  }
  request.writes |= !request.data.empty() && !data_is_query;
  return request;
}

WebRequest wget_request(Words words) {
  WebRequest request;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const std::string_view value = long_value(words, i);
    if (starts_with_any(word, {"--post-data", "--body-data"})) request.add(value);
    if (starts_with_any(word, {"--post-file", "--body-file"})) request.add_file(value);
    request.writes |= starts_with_any(word, {"--post-data", "--post-file"}) ||
                      (word.starts_with("--method") && method_writes(value));
  }
  return request;
}

// A download may need them. tracer/python/vramcast/uploads/credentials.py has the same names.
bool asks_for_credentials(std::string_view url, const WebRequest& request) {
  const std::string& data = request.data;
  if (!url.substr(0, url.find('?')).ends_with("/token") || request.sends_file ||
      data.size() > kLongestCredentials) {
    return false;
  }
  const auto is_field = [&](const std::string& name) {
    return data.find("&" + name + "=") != kNowhere || data.find('"' + name + '"') != kNowhere;
  };
  const std::initializer_list<const char*> names = {"grant_type",    "grantType", "client_secret",
                                                    "refresh_token", "password",  "api_key"};
  return data.size() <= 1 || std::ranges::any_of(names, is_field);
}

std::optional<Upload> web_upload(std::string_view program, Words words) {
  const WebRequest request = program == "curl" ? curl_request(words) : wget_request(words);
  if (!request.writes) return std::nullopt;
  bool has_url = false;
  for (const std::string_view word : words) {
    if (!is_remote(word) || !word.substr(word.find(':')).starts_with("://")) continue;
    if (!asks_for_credentials(word, request)) return Upload{host_in(word), std::string(program)};
    has_url = true;
  }
  return has_url ? std::nullopt : std::optional(Upload{"a server", std::string(program)});
}

std::optional<Upload> git_upload(Words words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (is_among(words[i], {"-C", "-c", "--git-dir", "--work-tree", "--namespace"})) {
      ++i;
    } else if (words[i] == "push") {
      const auto url = std::ranges::find_if(words.subspan(i), [](std::string_view word) {
        return is_remote(word) && (word.find("://") != kNowhere || word.find('@') != kNowhere);
      });
      return Upload{url == words.end() ? "a Git remote" : host_in(*url), "git push"};
    } else if (!is_option(words[i]) && words[i] != "lfs") {
      break;
    }
  }
  return std::nullopt;
}

// Which options take a value differs from tool to tool, so a destination is known by its
// neighbours: no operand follows it, and a source comes before it. Where options follow it, the
// source must be a real one, since a word before it may be an option's value.
std::optional<Upload> copy_to_remote(const std::string& what, Words words) {
  bool after_operand = false;
  bool after_source = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (is_option(word)) continue;
    const bool ends_copy =
        i + 1 == words.size() ? after_operand : after_source && is_option(words[i + 1]);
    if (is_remote(word) && ends_copy) return Upload{host_in(word), what};
    after_operand = true;
    after_source |= word == "-" || is_remote(word) || word.find('*') != kNowhere ||
                    ::access(std::string(word).c_str(), F_OK) == 0;
  }
  return std::nullopt;
}

// The clients of object stores share their verbs.
std::optional<Upload> store_upload(std::string_view program, Words words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string what = std::string(program) + " " + std::string(words[i]);
    const Words rest = words.subspan(i + 1);
    if (is_among(words[i], {"cp", "copy", "copyto", "sync", "rsync"})) {
      return copy_to_remote(what, rest);
    }
    if (is_among(words[i], {"mv", "move", "moveto", "rcat", "rm", "rb", "mb", "delete", "purge"})) {
      const auto remote = std::ranges::find_if(rest, is_remote);
      return remote == rest.end() ? std::nullopt : std::optional(Upload{host_in(*remote), what});
    }
    if (i > 0 && words[i - 1] == "s3api" &&
        !starts_with_any(words[i], {"get-", "head-", "list-", "select-", "wait", "-"})) {
      return Upload{"S3", what};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Upload> upload_by(std::string_view program, Words words) {
  if (is_among(program, {"curl", "wget"})) return web_upload(program, words);
  if (program == "git") return git_upload(words);
  if (is_among(program, {"scp", "rsync"})) return copy_to_remote(std::string(program), words);
  if (is_among(program, {"aws", "gsutil", "gcloud", "rclone", "azcopy"})) {
    return store_upload(program, words);
  }
  if (program == "wandb" && !words.empty() && words[0] == "sync") {
    return Upload{"Weights & Biases", "wandb sync"};
  }
  return std::nullopt;
}

}  // namespace vramcast::uploads
