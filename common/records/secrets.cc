#include "common/records/secrets.h"

#include <algorithm>
#include <cctype>

#include "common/base/text.h"

namespace rankwatch {
namespace {

constexpr std::size_t kShortestRandomWord = 20;
constexpr std::size_t kShortestVendorKey = 16;

bool is_letter_or_digit(char one) { return std::isalnum(static_cast<unsigned char>(one)) != 0; }
bool is_numeral(char one) { return one >= '0' && one <= '9'; }

// The runs of letters, digits and the `extra` characters.
Strings runs_in(std::string_view text, std::string_view extra) {
  std::string spaced{text};
  std::replace_if(
      spaced.begin(), spaced.end(),
      [&](char one) {
        return !is_letter_or_digit(one) && !contains(extra, {&one, 1});
      },
      ' ');
  return split(spaced, " ");
}

bool is_random_word(const std::string& word) {
  const auto digits = std::count_if(word.begin(), word.end(), is_numeral);
  return word.size() >= kShortestRandomWord && digits >= 2 && digits < std::ssize(word) - 1;
}

bool is_vendor_key(const std::string& word) {
  const bool has_prefix = starts_with_any(word, {"hf_", "sk-", "sk_live", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_",
                                                 "glpat-", "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza", "eyJ"});
  // `hf_hub_download` is a function.
  const bool is_plain_name = word.starts_with("hf_") && word == lower_case(word) && contains(word.substr(3), "_");
  return has_prefix && word.size() >= kShortestVendorKey && !is_plain_name;
}

// A URL may have a password before its host, and a signature in its query.
bool has_secret_url(std::string_view text) {
  const auto words = split(text, " \t");
  return std::any_of(words.begin(), words.end(), [](std::string_view word) {
    const auto scheme = word.find("://");
    return scheme != std::string_view::npos && contains_any(word.substr(scheme), {"@", "?"});
  });
}

bool has_secret_word(std::string_view text) {
  const auto words = runs_in(text, "");
  const auto names = runs_in(text, "_-");
  return std::any_of(words.begin(), words.end(), is_random_word) ||
         std::any_of(names.begin(), names.end(), is_vendor_key) || has_secret_url(text) ||
         contains_any(text, {"PRIVATE KEY", "Bearer "});
}

bool has_secret_name(std::string_view text, bool is_text) {
  const auto names = runs_in(text, "_-");
  return std::any_of(names.begin(), names.end(),
                     [&](const std::string& name) { return is_secret_name(name, is_text); });
}

}  // namespace

bool is_secret_name(std::string_view name, bool is_text) {
  const auto lower = lower_case(name);
  if (contains_any(lower, {"secret", "passw", "passphrase", "credential", "apikey", "api_key", "api-key"})) return true;
  if (!is_text) return false;
  const auto words = runs_in(lower, "");
  const auto is_secret = [](const std::string& word) {
    return is_one_of(word, {"auth", "authorization", "authkey", "bearer", "cookie", "cookies", "creds", "jwt", "pwd",
                            "pass", "pw", "dsn", "webhook", "accesskey", "privatekey"});
  };
  if (words.empty() || std::any_of(words.begin(), words.end(), is_secret)) return !words.empty();
  const bool is_plain_key = words.size() == 1 || is_one_of(words[words.size() - 2], {"cache", "sort", "label", "text"});
  return words.back().ends_with("token") || (words.back() == "key" && !is_plain_key);
}

bool is_secret_text(std::string_view text) {
  // As in "user=ann password=x" and "--token x".
  const bool has_settings = contains_any(text, {"=", ":", "--"}) && !text.starts_with('/');
  return has_secret_word(text) || (has_settings && has_secret_name(text, true));
}

bool is_secret_source_line(std::string_view line) {
  const bool has_literal = contains_any(line, {"\"", "'", "#"});
  const bool has_number = contains(line, "=") && std::any_of(line.begin(), line.end(), is_numeral);
  return has_secret_word(line) || ((has_literal || has_number) && has_secret_name(line, has_literal));
}

}  // namespace rankwatch
