#include "base/secrets.h"

#include <gtest/gtest.h>

#include "base/secret_names.h"
#include "base/text.h"

namespace vramcast {
namespace {

// The words are given apart by |.
std::string shown_words(const std::string& words) {
  return joined(Secrets(split(words, '|')).shown_command(), "|");
}

TEST(Secrets, AreKnownByTheirNames) {
  for (const char* name :
       {"--token", "--hub_token", "--push_to_hub_token", "--api-key", "--apikey", "HF_TOKEN",
        "HF_TOKEN_WRITE", "wandb.key", "--comet-key", "--hfToken", "--hftoken", "PGPASSWORD",
        "AWS_SECRET_ACCESS_KEY", "--db-pass", "X-Amz-Signature", "OPENAI_API_KEY_2"}) {
    EXPECT_TRUE(names_a_secret(name)) << name;
  }
  for (const char* name :
       {"--tokenizer", "--tokenizer_name", "--max-tokens", "--max_new_tokens", "--eos-token",
        "--pad_token_id", "--token-dropout", "--text-key", "--key-dim", "--keypoints", "--author",
        "--password-file", "--two-pass", "TOKENIZERS_PARALLELISM", "get_secret.py", "--", ""}) {
    EXPECT_FALSE(names_a_secret(name)) << name;
  }
}

TEST(Secrets, AreHiddenInACommand) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"t.py|--token|x|--lr|3", "t.py|--token|***|--lr|3"},
      {"--password|two words; more", "--password|***"},
      {"--password|-dash", "--password|***"},
      {"--api-key=a b&c", "--api-key=***"},
      {"env|HF_TOKEN=x|python", "env|HF_TOKEN=***|python"},
      {"+wandb.key=x|lr=1", "+wandb.key=***|lr=1"},
      {"WANDB.KEY|x|SOLVER.LR|1", "WANDB.KEY|***|SOLVER.LR|1"},
      {"sh|-c|HF_TOKEN=x python t.py --token 'a b' --lr 3; echo",
       "sh|-c|HF_TOKEN=*** python t.py --token '***' --lr 3; echo"},
      {"bash|-lc|wandb login abc && t --key \\\n  a\\ b",
       "bash|-lc|wandb login *** && t --key \\\n  ***"},
      {R"(sh|-c|sh -c "t --token \"a b\" --lr 3")", R"(sh|-c|sh -c "t --token \"***\" --lr 3")"},
      {"sh|-c|curl -u me:x -H 'Authorization: Bearer y' h",
       "sh|-c|curl -u me:*** -H 'Authorization: Bearer ***' h"},
      {R"(--arguments={"token": "a\"b", "lr": 3})", R"(--arguments={"token": "***", "lr": 3})"},
      {"--log={api_key: x,lr: 3}", "--log={api_key: ***,lr: 3}"},
      {R"(["t.py", "--token", "x", "--lr"])", R"(["t.py", "--token", "***", "--lr"])"},
      {"--db=postgres://me:p@s@host:5432/d", "--db=postgres://me:***@host:5432/d"},
      {"s3://id:a/b+c@bucket/key", "s3://id:***@bucket/key"},
      {"https://x-access-token:x@host/r.git", "https://x-access-token:***@host/r.git"},
      {"https://0123456789abcdef0123@host/r", "https://***@host/r"},
      {"https://host/d.tar?v=2&token=x&sig=y", "https://host/d.tar?v=2&token=***&sig=***"},
      {"-t|hf_" + std::string(34, 'a'), "-t|***"},
      {"--notify|https://host/services/T0/B0/" + std::string(24, 'X'),
       "--notify|https://host/services/T***"},
      {"--token|long-enough|--name|run-long-enough", "--token|***|--name|run-***"}};
  for (const auto& [typed, shown] : cases) EXPECT_EQ(shown_words(typed), shown);
}

TEST(Secrets, LeaveTheRestReadable) {
  for (const char* words :
       {"python|-u|t.py|--tokenizer|gpt2|--max-tokens|512|--eos-token|</s>|-b|{bs}",
        "--use_auth_token|--lr|3", "--use_auth_token|True", "--level|token|data.txt",
        "--task=next_token|data.txt", "sh|-c|t --token $HF_TOKEN --key \"${KEY}\"",
        "sh|-c|HF_TOKEN= python t.py", "http://host:8080/a@b", "hf://datasets/a/b@main",
        "ssh://git@host/r", "--model|hf_distilbertclassifier",
        "runs/bottleneck/resnet50x4imagenet21k",
        "--revision|0123456789abcdef0123456789abcdef01234567", "--token", "--token=", ""}) {
    EXPECT_EQ(shown_words(words), words);
  }
}

TEST(Secrets, AreHiddenInTextThatQuotesThem) {
  const Secrets secrets(split("t.py --token abc --password long-enough", ' '));
  EXPECT_EQ(secrets.hidden_in("KeyError: key: 'abc' in abcd, xlong-enoughx at ftp://a:b@c"),
            "KeyError: key: '***' in abcd, x***x at ftp://a:***@c");
  EXPECT_TRUE(secrets.are_quoted_in("/runs/long-enough/t.py"));
  EXPECT_FALSE(secrets.are_quoted_in("/runs/abc/t.py"));
}

}  // namespace
}  // namespace vramcast
