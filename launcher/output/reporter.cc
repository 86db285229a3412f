#include "launcher/output/reporter.h"

#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/model/socket_fallback.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/platform_report.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/verdict/wording/names.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr int kMostNodesOfWarning = 4;
constexpr Millis kSilencesTogether = 600ms;  // longer than the agents' beat

}  // namespace

void Reporter::say(const std::string& text) {
  tell_of_silences();
  after_writing_.then([this, text] { context_.clients.say(text); });
}

void Reporter::say_once(const std::string& text) {
  if (said_.insert(text).second) say(text);
}

void Reporter::pass_on(Node node, Output output) {
  has_output_since_report_ |= !output.bytes.empty();
  if (model_.manifest.is_guest) return;  // the front process has shown it
  FeedItem item{.kind = output.errors ? FeedItem::Kind::errors : FeedItem::Kind::output,
                .number = output.rank,
                .node = node,
                .bytes = std::move(output.bytes)};
  after_writing_.then([this, item = std::move(item)] { context_.clients.send(item); });
}

void Reporter::remark_on(Node node, const Event& event) {
  std::visit(
      Overloaded{
          [&](const Launched& launch) { context_.clients.announce(launch.ranks_per_node); },
          [&](const NodeSilent&) { note_silence(node, std::nullopt); },
          [&](const NodeBack& back) { note_silence(node, back.silence); },
          [&](const Xid& xid) {
            if (meaning_of(xid).blame != Blame::consequence)
              say_once(strf("warning: GPU {} on {} reports {}", xid.pci, model_.layout.host_of(node), describe(xid)));
          },
          [&](const NcclSaid&) { warn_of_sockets(node); },
          [&](const Health& health) {
            if (!health.ports.empty()) warn_of_sockets(node);
            if (health.driver_hung)
              say_once(strf("warning: the GPU driver on {} does not answer", model_.layout.host_of(node)));
          },
          [&](const Warning& warning) {
            // In a large job all nodes may have the same to say.
            if (++warned_[warning.text] <= kMostNodesOfWarning) say("warning: " + model_.warnings.back());
          },
          [](const auto&) {},
      },
      event);
}

void Reporter::warn_of_sockets(Node node) {
  if (warned_of_sockets_) return;
  const auto fallback = socket_fallback_on(model_, node);
  if (!fallback) return;
  warned_of_sockets_ = true;
  const auto text = strf(
      "NCCL {} TCP sockets on {}, though its RDMA port {} is up ({}). Check that libibverbs or the EFA "
      "plugin is installed, that /dev/infiniband is there, and NCCL_IB_HCA",
      fallback->is_inferred ? "seems to use" : "uses", model_.layout.host_of(node), fallback->port.name,
      fallback->port.rate);
  journal_.record({}, Warning{text});
  say("warning: " + text);
}

void Reporter::note_silence(Node node, std::optional<Millis> back_after) {
  if (come_back_.contains(node)) tell_of_silences();
  (back_after ? come_back_ : fallen_silent_).insert(node);
  longest_silence_ = std::max(longest_silence_, back_after.value_or(0ms));
  if (!telling_) telling_ = context_.loop.after(kSilencesTogether, [this] { tell_of_silences(); });
}

void Reporter::tell_of_silences() {
  if (!std::exchange(telling_, nullptr)) return;
  std::string text;
  if (const auto nodes = std::exchange(fallen_silent_, {}); !nodes.empty()) {
    text += strf("rankwatch: {} {} as lost after {}\n", name_hosts(model_.layout, nodes),
                 nodes.size() == 1 ? "does not answer; it counts" : "do not answer; they count",
                 format_duration(model_.manifest.policy.node_timeout));
  }
  if (const auto nodes = std::exchange(come_back_, {}); !nodes.empty()) {
    text += strf("rankwatch: {} {} back after {}\n", name_hosts(model_.layout, nodes), nodes.size() == 1 ? "is" : "are",
                 format_duration(std::exchange(longest_silence_, 0ms)));
  }
  after_writing_.then([this, text] { context_.clients.show(text); });
}

std::string Reporter::save_report(const Verdict& verdict) {
  auto report = json_report(model_, verdict);
  journal_.release();
  journal_.writer().replace({.path = kReportFile, .content = report});
  journal_.writer().replace({.path = kRetryFile, .content = retry_report(model_, verdict)});
  return report;
}

void Reporter::show(const Verdict& verdict, const std::string& outcome) {
  tell_of_silences();
  const auto report = save_report(verdict);
  const auto before = std::exchange(shown_, verdict);
  if (!before || before->cause != verdict.cause || before->ranks != verdict.ranks ||
      before->log_line != verdict.log_line) {
    after_writing_.then([this, text = "\n" + text_report(model_, verdict) + "\n"] { context_.clients.show(text); });
    context_.notifier.send(report);
    if (context_.on_verdict) context_.on_verdict(verdict);
  } else if (has_output_since_report_) {
    // The tracebacks of the ranks that we stop would otherwise be the last word.
    say(strf("{}: {}", name_of(verdict.cause), verdict.summary));
  }
  has_output_since_report_ = false;
  if (!outcome.empty()) say(outcome);
}

void Reporter::show_finding(const Verdict& verdict) {
  if (verdict.cause != Cause::none) {
    show(verdict,
         verdict.cause == Cause::straggler || model_.manifest.is_guest
             ? "the job runs on"
             : strf("the job runs on; `rankwatch stop {}` ends it", shell_quoted(context_.job.shown_directory)));
    return;
  }
  shown_.reset();
  if (context_.on_verdict) context_.on_verdict(verdict);
  context_.notifier.send(save_report(verdict));
  say(model_.run.silent.empty() ? "the job moves normally again: the finding is withdrawn"
                                : "the finding is withdrawn while a node is silent");
}

void Reporter::conclude_attempt(const Verdict& verdict) {
  if (verdict.cause != Cause::none) show(verdict, "");
  shown_.reset();
  if (context_.on_verdict) context_.on_verdict({});
  say(strf("the job goes on, as attempt {}", model_.past_attempts().size() + 2));
}

void Reporter::conclude(const Verdict& verdict, int exit_status) {
  if (model_.manifest.is_attached()) {
    save_report(verdict);
    if (!model_.run.start_failures.empty()) say(strf("{}\n  {}", verdict.summary, verdict.advice));
  } else if (verdict.cause != Cause::none || verdict.findings.front().rule == "standstill") {
    show(verdict, strf("exit status {}; the evidence is in {}", exit_status, context_.job.shown_directory));
  } else {
    context_.notifier.send(save_report(verdict));
    if (const auto profile = profile_of(model_); profile.step_seconds)
      say(short_profile(model_, profile) + (profile.bottlenecks.empty() ? "" : "; `rankwatch profile` says more"));
    const auto restarts = model_.past_attempts().size();
    say(verdict.summary + (restarts == 0 ? ""
                                         : strf(", after {} that cost {}", counted(restarts, "restart"),
                                                format_duration(time_lost(model_)))));
  }
}

}  // namespace rankwatch
