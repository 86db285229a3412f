#include "common/records/run_directory.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

std::string line_of(Event event) { return stored_form(Record{5ms, 1, std::move(event)}).line; }

TEST_CASE("a record is one line of JSON without its blank members") {
  CHECK(line_of(RankEnded{.rank = 3, .signal = 11}) ==
        R"({"time":5,"node":1,"event":{"type":"rank_ended","rank":3,"code":0,"signal":11,"oom":"none"}})"
        "\n");
  CHECK(contains(line_of(Inventory{"t", {{"a", "{"}, {"b", ""}}}), R"("facts":{"a":"{","b":""})"));
}

TEST_CASE("any text survives a record, but for bytes that are not UTF-8") {
  const auto reread = [](const std::string& text) {
    return std::get<Warning>(parse_record(line_of(Warning{text})).event).text;
  };
  for (int byte = 0; byte < 128; ++byte) {
    const std::string text{'a', static_cast<char>(byte), 'b'};
    CHECK(reread(text) == text);
  }
  CHECK(reread("größe →") == "größe →");
  CHECK(reread("a\xFFz") == "a\uFFFDz");
}

TEST_CASE("stacks go to a blob that has all which the line leaves out") {
  const auto stored = stored_form(Record{5ms, 1, Stacks{.snapshot = 2, .ranks = {{.rank = 7}}}});
  CHECK(contains(stored.line, R"({"type":"stacks","snapshot":2})"));
  REQUIRE(stored.blobs.size() == 1);
  CHECK(stored.blobs[0].content == R"({"type":"stacks","snapshot":2,"ranks":[{"rank":7}]})");
}

}  // namespace
}  // namespace rankwatch
