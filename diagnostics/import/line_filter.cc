#include "diagnostics/import/line_filter.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <cstring>
#include <memory>

#include "common/base/text.h"
#include "diagnostics/knowledge/signatures.h"

namespace rankwatch {
namespace {

constexpr auto kWork =
    R"((?i)(\b(step|iter|iteration|epoch|batch|global_step|tokens/s)|(\b|_)loss)\b['"]?[ :=\[]+\d|\dit/s|\ds/it|(" |HTTP/1\.1 )200 OK)";

// Something of each line that starts what LineReader reads, other than a known message. Escapes may hide anything.
constexpr auto kOpenings =
    R"([\x00-\x1f]|\xC2\xA0|0x|#\d|algbw|NVRM|NCCL|Process \S|Attaching to|[Tt]hread |Stack |Traceback|File "|Exception|above exception|Error|Logging error|bitsandbytes native|first process|)"
    R"([\d)+c]: (\w+ )?error: |LLVM ERROR|nvcc fatal|ld: cannot|: undefined reference|)"
    R"(closing signal|exitcode|local_rank: | : |==|global_rank_mapping|srun:|rankwatch: |wandb: |Verdict: |JobEnvironment|distributed.elastic|launch\.py|:main\] cmd|OMP_NUM_THREADS|local Ray|Sender: LSF| exited on|world_rank=|, MEMBER: |LOCAL_RANK: |FailurePolicy| task names:| RUNNING AT |Package |[A-Z]_\w+=| version| ranks:|)"
    R"(store-based barrier|Num processes|peer ranks|(?i:world[ _-]size|nranks|rank[ :=]+\d+ ?/|rank +\d+ (of|group|with|pid|is|running|on) ))";

// The same for lines that differ only in their digits, which most of a long log does. Eight bytes at a time.
std::uint64_t shape_of(std::string_view line) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  std::uint64_t hash = line.size();
  for (std::size_t at = 0; at < line.size(); at += 8) {
    std::uint64_t word = 0;
    at + 8 <= line.size() ? std::memcpy(&word, line.data() + at, 8)
                          : std::memcpy(&word, line.data() + at, line.size() - at);
    const auto values = word ^ (kOnes * '0');
    const auto digits = ~(((values & (kOnes * 0x7F)) + kOnes * 0x76) | values) & (kOnes * 0x80);
    hash = (hash ^ (word & ~((digits >> 7U) * 0x0F))) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32U;
  }
  return hash;
}

// In a line with one of these, a digit may decide whether the line matters.
constexpr auto kTurnsOnDigits = "xit|ignal|rror|remote=|ode = ";

// The places of the first two patterns in the set.
constexpr int kIndexOfWork = 0;
constexpr int kIndexOfDigits = 1;

// The tags are still in front of the text, so no pattern can be tied to the line's ends.
std::unique_ptr<RE2::Set> compile_patterns() {
  RE2::Options options{RE2::Latin1};
  options.set_max_mem(24 << 20);
  auto set = std::make_unique<RE2::Set>(options, RE2::UNANCHORED);
  set->Add(kWork, nullptr);
  set->Add(kTurnsOnDigits, nullptr);
  set->Add(kOpenings, nullptr);
  for (const auto& meaning : known_signatures()) {
    for (auto pattern : meaning.patterns) {
      RE2::GlobalReplace(&pattern, R"((^|[(|])\^|([^\\])\$)", R"(\1\2)");
      if (meaning.seen != Signature::Seen::errors) set->Add(pattern, nullptr);
    }
  }
  set->Compile();
  return set;
}

}  // namespace

bool shows_work(std::string_view text) {
  static const RE2 work{kWork, RE2::Latin1};
  // W&B repeats the last step and loss when its process exits, however that ends.
  return !text.starts_with("wandb: ") && RE2::PartialMatch({text.data(), text.size()}, work);
}

LineKind LineFilter::guess(std::string_view line) {
  static const auto patterns = compile_patterns();
  if (shapes_.empty()) shapes_.resize(1 << 16);
  shape_ = shape_of(line);
  if (const auto known = shapes_[shape_ >> 48U]; (known ^ shape_) <= 3 && known != 0)
    return static_cast<LineKind>(known & 3U);
  // NCCL's lines all match, and their addresses give each a new shape. This finds them far sooner than the set.
  if (contains(line, "NCCL")) return LineKind::matters;
  if (!patterns->Match({line.data(), line.size()}, &matches_)) matches_.clear();
  const bool turns_on_digits = std::erase(matches_, kIndexOfDigits) > 0;
  const bool is_step = std::erase(matches_, kIndexOfWork) > 0;
  const auto kind = !matches_.empty() ? LineKind::matters : is_step ? LineKind::step : LineKind::plain;
  // That a line has to be read is never wrong, so it can be remembered whatever its digits.
  if (kind == LineKind::matters || !turns_on_digits) remember(kind);
  return kind;
}

void LineFilter::learn(std::string_view line, LineKind kind) {
  static const RE2 turns_on_digits{kTurnsOnDigits, RE2::Latin1};
  if (kind != LineKind::matters && !RE2::PartialMatch({line.data(), line.size()}, turns_on_digits)) remember(kind);
}

void LineFilter::remember(LineKind kind) {
  shapes_[shape_ >> 48U] = (shape_ & ~std::uint64_t{3}) | static_cast<std::uint64_t>(kind);
}

}  // namespace rankwatch
