#include "common/records/secrets.h"

#include <doctest/doctest.h>

namespace rankwatch {
namespace {

TEST_CASE("a secret is told by its name, and a model's tokens and keys are no secrets") {
  for (const auto* name : {"password", "HF_TOKEN", "api_key", "aws_access_key", "clientSecret", "auth"})
    CHECK_MESSAGE(is_secret_name(name, true), name);
  for (const auto* name : {"tokens", "tokenizer", "key", "cache_key", "author", "passes"})
    CHECK_MESSAGE(!is_secret_name(name, true), name);
  CHECK(!is_secret_name("eos_token", false));
}

TEST_CASE("a secret is told by its value") {
  for (const auto* text : {"hf_AbCdEfGhIjKlMnOpQrSt", "postgres://ann:x@db/runs", "https://store/a?signature=1",
                           "--token abc", "0123456789abcdef0123456789abcdef"})
    CHECK_MESSAGE(is_secret_text(text), text);
  for (const auto* text : {"/data/shard-00017.tar", "meta-llama/Llama-3.1-8B", "cuda:0", "https://example.org/a"})
    CHECK_MESSAGE(!is_secret_text(text), text);
}

TEST_CASE("a line of source is a secret if it spells one") {
  CHECK(is_secret_source_line("login(token='abc')"));
  CHECK(!is_secret_source_line("login(token=token)"));
  CHECK(!is_secret_source_line("path = hf_hub_download(name, 'config.json')"));
}

}  // namespace
}  // namespace rankwatch
