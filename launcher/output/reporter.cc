#include "launcher/output/reporter.h"

#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/rules/nccl_evidence.h"

namespace rankwatch {
namespace {

constexpr Millis kSilencesTogether = 600ms;  // longer than the agents' beat

}  // namespace

void Narrator::say(const std::string& text) {
  tell_of_silences();
  after_writing_.then([this, text] { around_.audience.say(text); });
}

void Narrator::say_once(const std::string& text) {
  if (said_.insert(text).second) say(text);
}

void Narrator::pass_on(Node node, Output output) {
  has_output_since_report_ |= !output.bytes.empty();
  FeedItem item{.kind = output.errors ? FeedItem::Kind::errors : FeedItem::Kind::output,
                .number = output.rank,
                .node = node,
                .bytes = std::move(output.bytes)};
  after_writing_.then([this, item = std::move(item)] { around_.audience.send(item); });
}

void Narrator::remark_on(Node node, const Event& event) {
  std::visit(
      Overloaded{
          [&](const NodeSilent&) { note_silence(node, std::nullopt); },
          [&](const NodeBack& back) { note_silence(node, back.silence); },
          [&](const Xid& xid) {
            if (meaning_of(xid).blame != Blame::consequence)
              say_once(strf("warning: GPU {} on {} reports {}", xid.pci, evidence_.host_of(node), describe(xid)));
          },
          [&](const NcclSaid&) { warn_of_sockets(); },
          [&](const Health& health) {
            if (!health.ports.empty()) warn_of_sockets();
            if (health.driver_hung)
              say_once(strf("warning: the GPU driver on {} does not answer", evidence_.host_of(node)));
          },
          [&](const Warning&) { say("warning: " + evidence_.warnings.back()); },
          [](const auto&) {},
      },
      event);
}

void Narrator::warn_of_sockets() {
  if (warned_of_sockets_ || evidence_.nccl_transports.empty()) return;
  const auto text = socket_fallback(evidence_);
  warned_of_sockets_ = !text.empty();
  if (!warned_of_sockets_) return;
  journal_.record({}, Warning{text});
  say("warning: " + text);
}

void Narrator::note_silence(Node node, std::optional<Millis> back_after) {
  if (come_back_.contains(node)) tell_of_silences();
  (back_after ? come_back_ : fallen_silent_).insert(node);
  longest_silence_ = std::max(longest_silence_, back_after.value_or(0ms));
  if (!telling_) telling_ = around_.loop.after(kSilencesTogether, [this] { tell_of_silences(); });
}

void Narrator::tell_of_silences() {
  if (!std::exchange(telling_, nullptr)) return;
  std::string text;
  if (const auto nodes = std::exchange(fallen_silent_, {}); !nodes.empty()) {
    text += strf("rankwatch: {} {} as lost after {}\n", evidence_.name_hosts(nodes),
                 nodes.size() == 1 ? "does not answer; it counts" : "do not answer; they count",
                 format_duration(evidence_.manifest.policy.node_timeout));
  }
  if (const auto nodes = std::exchange(come_back_, {}); !nodes.empty()) {
    text += strf("rankwatch: {} {} back after {}\n", evidence_.name_hosts(nodes), nodes.size() == 1 ? "is" : "are",
                 format_duration(std::exchange(longest_silence_, 0ms)));
  }
  after_writing_.then([this, text] { around_.audience.show(text); });
}

std::string Narrator::save_report(const Verdict& verdict) {
  auto report = json_report(evidence_, verdict);
  journal_.release();
  journal_.writer().replace({.path = kReportFile, .content = report});
  return report;
}

void Narrator::show(const Verdict& verdict, const std::string& outcome) {
  tell_of_silences();
  auto report = save_report(verdict);
  const auto before = std::exchange(shown_, verdict);
  if (before.cause != verdict.cause || before.ranks != verdict.ranks || before.log_line != verdict.log_line) {
    after_writing_.then([this, text = "\n" + text_report(evidence_, verdict) + "\n"] { around_.audience.show(text); });
    around_.notifier.send(std::move(report));
  } else if (has_output_since_report_) {
    // The tracebacks of the ranks that we stop would otherwise be the last word.
    say(strf("{}: {}", name_of(verdict.cause), verdict.summary));
  }
  has_output_since_report_ = false;
  if (!outcome.empty()) say(outcome);
}

void Narrator::show_finding(const Verdict& verdict) {
  if (verdict.cause != Cause::none) {
    show(verdict, verdict.cause == Cause::straggler ? "the job runs on"
                                                    : strf("the job runs on; `rankwatch stop {}` ends it",
                                                           shell_quoted(around_.job.shown_directory)));
    return;
  }
  shown_ = {};
  around_.notifier.send(save_report(verdict));
  say(evidence_.silent.empty() ? "the job moves normally again: the finding is withdrawn"
                               : "the finding is withdrawn while a node is silent");
}

void Narrator::conclude(const Verdict& verdict, int exit_status) {
  if (evidence_.manifest.is_attached()) {
    save_report(verdict);
    if (!evidence_.start_failures.empty()) say(strf("{}\n  {}", verdict.summary, verdict.advice));
  } else if (verdict.cause != Cause::none) {
    show(verdict, strf("exit status {}; the evidence is in {}", exit_status, around_.job.shown_directory));
  } else {
    around_.notifier.send(save_report(verdict));
    const auto restarts = evidence_.manifest.attempts.size();
    say(verdict.summary + (restarts == 0 ? ""
                                         : strf(", after {} that cost {}", counted(restarts, "restart"),
                                                format_duration(time_lost(evidence_)))));
  }
}

}  // namespace rankwatch
