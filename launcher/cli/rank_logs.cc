#include "launcher/cli/rank_logs.h"

#include <fcntl.h>

#include <utility>

#include "common/base/random.h"
#include "common/base/strf.h"
#include "launcher/cli/printing.h"

namespace rankwatch {

bool StreamChoice::has(int local_rank, bool is_errors) const {
  const auto found = by_local_rank.find(local_rank);
  const int streams = found != by_local_rank.end() ? found->second : of_all;
  return streams == 3 || streams == (is_errors ? 2 : 1);
}

bool OutputRules::shows(int local_rank, bool is_errors) const {
  return (shown.empty() || shown.contains(local_rank)) &&
         (teed.has(local_rank, is_errors) || !redirected.has(local_rank, is_errors));
}

void RankLogs::begin_attempt() {
  ++attempt_;
  files_.clear();
}

UniqueFd RankLogs::open(Node node, int local_rank, bool is_errors) {
  auto& own = folders_[node];
  if (own.empty()) own = strf("{}/{}_{}", rules_.folder, rules_.job, random_hex(8));
  const auto folder = strf("{}/attempt_{}/{}", own, attempt_, local_rank);
  if (!make_directories(folder, 0700)) return UniqueFd{};
  return open_file(folder + (is_errors ? "/stderr.log" : "/stdout.log"), O_WRONLY | O_CREAT | O_APPEND);
}

bool RankLogs::add(Node node, int local_rank, bool is_errors, std::string_view bytes) {
  if (!rules_.folder.empty() &&
      (rules_.redirected.has(local_rank, is_errors) || rules_.teed.has(local_rank, is_errors))) {
    const auto [file, is_new] = files_.try_emplace({node, local_rank, is_errors});
    if (is_new) file->second = open(node, local_rank, is_errors);
    if ((!file->second || !write_all(file->second.get(), bytes)) && !std::exchange(has_failed_, true))
      print_message(strf("warning: cannot write to --log-dir {}: {}; `rankwatch logs` has the output", rules_.folder,
                         errno_text()));
  }
  return rules_.shows(local_rank, is_errors);
}

}  // namespace rankwatch
