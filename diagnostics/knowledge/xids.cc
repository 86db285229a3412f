#include "diagnostics/knowledge/xids.h"

#include <algorithm>

#include "diagnostics/knowledge/advice.h"
#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kXids;

namespace {

struct XidRow {
  Strings numbers;
  std::string words;
  bool is_from_nvml = false;
  XidMeaning meaning;
};

std::vector<XidRow> read_xids() {
  std::vector<XidRow> rows;
  read_table("xids.txt", kXids, {"xids", "with", "from", "blame", "meaning", "action"}, [&](const Row& row) {
    const auto blame = row.choice<Blame>("blame", Words{"hardware", "application", "consequence", "notice"});
    rows.push_back({row.words("xids"),
                    row.text("with"),
                    row.text("from") == "nvml",
                    {blame, row.text("meaning"), advice(row.text("action"))}});
  });
  return rows;
}

}  // namespace

const XidMeaning& meaning_of(const Xid& xid) {
  static const auto rows = read_xids();
  const auto number = std::to_string(xid.xid);
  // The last row fits every Xid.
  return std::find_if(rows.begin(), rows.end() - 1,
                      [&](const XidRow& row) {
                        return std::count(row.numbers.begin(), row.numbers.end(), number) > 0 &&
                               contains(xid.line, row.words) && (!row.is_from_nvml || xid.line.empty());
                      })
      ->meaning;
}

std::string describe(const Xid& xid) { return strf("Xid {} ({})", xid.xid, meaning_of(xid).meaning); }

}  // namespace rankwatch
