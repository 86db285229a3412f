// What an attempt tells its user: notices, the job's output, and reports. All of it is stored before it is shown.
#pragma once

#include "diagnostics/verdict/verdict.h"
#include "launcher/coordinator/attempt.h"
#include "launcher/output/after_writing.h"
#include "launcher/watch/journal.h"

namespace rankwatch {

class Reporter {
 public:
  Reporter(const Context& context, Journal& journal, AfterWriting& after_writing)
      : context_{context}, journal_{journal}, model_{journal.model()}, after_writing_{after_writing} {}

  void say(const std::string& text);
  void pass_on(Node node, Output output);
  // After it has been recorded. Most events need no words.
  void remark_on(Node node, const Event& event);

  std::string save_report(const Verdict& verdict);
  // Saves the report, and prints it unless it has been printed.
  void show(const Verdict& verdict, const std::string& outcome);
  // For a job that runs on; Cause::none withdraws the last one.
  void show_finding(const Verdict& verdict);
  // For an attempt that the job's own launcher has ended. The next one's verdict is printed even if it is the same.
  void conclude_attempt(const Verdict& verdict);
  void conclude(const Verdict& verdict, int exit_status);

 private:
  void say_once(const std::string& text);
  void warn_of_sockets(Node node);
  void note_silence(Node node, std::optional<Millis> back_after);
  void tell_of_silences();

  const Context& context_;
  Journal& journal_;
  const JobModel& model_;
  AfterWriting& after_writing_;
  std::set<std::string> said_;
  std::map<std::string, int> warned_;
  bool warned_of_sockets_ = false;
  std::optional<Verdict> shown_;
  bool has_output_since_report_ = false;
  // A switch takes many nodes with it, and they share a line.
  std::set<Node> fallen_silent_;
  std::set<Node> come_back_;
  Millis longest_silence_{};
  Subscription telling_;
};

}  // namespace rankwatch
