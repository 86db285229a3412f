#include "launcher/postmortem/postmortem_commands.h"

#include <unistd.h>

#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "common/records/stored_log.h"
#include "diagnostics/import/line_splitter.h"
#include "diagnostics/reports/comparison.h"
#include "diagnostics/reports/html/html_report.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "diagnostics/verdict/wording/names.h"
#include "launcher/cli/printing.h"
#include "launcher/postmortem/log_files.h"
#include "launcher/postmortem/run_bundle.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostShownRanks = 8;
constexpr std::size_t kHead = 32 << 10;
constexpr std::size_t kTail = 96 << 10;

void print(const Document& document, Format format) {
  if (format == Format::html) return print_result(as_html(document));
  if (format == Format::markdown) return print_result(as_markdown(document));
  print_result(wants_colour(STDOUT_FILENO) ? coloured(as_text(document)) : as_text(document));
}

void print(const JobModel& model, const Verdict& verdict, Format format) {
  if (format == Format::json) return print_result(json_report(model, verdict));
  print(document_of(model, verdict), format);
}

JobModel read_run(const std::string& directory, History* history = nullptr) {
  JobModel model{read_manifest(directory)};
  read_records(directory, model.manifest, [&](const Record& record) {
    model.add(record);
    if (history != nullptr) history->add(record, model.manifest);
  });
  return model;
}

// The culprits' first.
std::vector<Excerpt> excerpts_of(const std::string& directory, const JobModel& model, const Verdict& verdict) {
  std::vector<Rank> ranks{verdict.ranks.begin(), verdict.ranks.end()};
  for (Rank rank = 0; rank < model.layout.world_size() && ranks.size() < kMostShownRanks; ++rank) {
    if (!verdict.ranks.contains(rank)) ranks.push_back(rank);
  }
  ranks.resize(std::min(ranks.size(), kMostShownRanks));
  std::vector<Excerpt> excerpts;
  for (const Rank rank : ranks) {
    for (const auto stream : {Stream::errors, Stream::output}) {
      const StoredLog log{directory + "/" + log_file(rank, stream)};
      if (log.end() == 0) continue;
      excerpts.push_back(
          {strf("{}, standard {}", name_ranks_and_hosts(model.layout, {rank}),
                stream == Stream::errors ? "error" : "output"),
           log.end() <= kHead + kTail ? log.text() : log.text(0, kHead) + "\n[...]\n" + log.text(log.end() - kTail)});
    }
  }
  return excerpts;
}

// Null for anything but a run directory or a bundle.
std::shared_ptr<const std::string> as_run(const std::string& path) {
  try {
    auto directory = open_run(path);
    return file_exists(*directory + "/" + kManifestFile) && file_exists(*directory + "/" + kEventsFile) ? directory
                                                                                                        : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

Compared subject_of(const std::string& path) {
  Transcript transcript;
  const auto directory = as_run(path);
  if (!directory) {
    // A pid in the tag would keep the same source of two jobs apart.
    LogImporter importer{[&](const std::string& source, std::string_view line) {
      transcript.add(parse_number<int>(source) ? "rank " + source : "", line);
    }};
    import_logs({path}, importer);
    auto model = model_of(importer.finish());
    return {path, std::move(model), std::move(transcript)};
  }
  auto model = read_run(*directory);
  for (Rank rank = 0; rank < model.layout.world_size(); ++rank) {
    for (const auto stream : {Stream::output, Stream::errors}) {
      const auto source = strf("rank {}{}", rank, stream == Stream::errors ? "'s standard error" : "");
      LineSplitter lines{[&](std::string_view line, bool redraws) {
        if (!redraws && !trim(line).empty()) transcript.add(source, printable(line));
      }};
      const StoredLog log{*directory + "/" + log_file(rank, stream)};
      std::uint64_t offset = 0;
      for (std::string bytes; !transcript.is_cut && !(bytes = log.read(offset)).empty();) lines.add(bytes);
      lines.finish();
    }
  }
  return {path, std::move(model), std::move(transcript)};
}

}  // namespace

void report_command(const std::string& directory, const LookArguments& arguments, bool is_live) {
  if (!arguments.bundle.empty()) {
    write_bundle(directory, arguments.bundle, arguments.redact);
    print_message(
        strf("the run is in {}{}", arguments.bundle,
             arguments.redact ? "; read its logs before you share it, since only patterns were replaced" : ""));
  }
  const auto source = arguments.redact ? redacted_run(directory) : std::make_shared<const std::string>(directory);
  History history;
  auto model = read_run(*source, arguments.format == Format::html ? &history : nullptr);
  if (!is_live) model.note_end_of_records();
  const auto verdict = diagnose(model);
  if (arguments.format != Format::html) return print(model, verdict, arguments.format);
  print_result(html_report(model, verdict, history, excerpts_of(*source, model, verdict)));
}

void explain_command(const LookArguments& arguments) {
  if (const auto directory = arguments.paths.size() == 1 ? as_run(arguments.paths.front()) : nullptr)
    return report_command(*directory, arguments);
  LogImporter importer;
  import_logs(arguments.paths, importer);
  const auto model = model_of(importer.finish());
  const auto verdict = diagnose(model);
  if (arguments.format != Format::html) return print(model, verdict, arguments.format);
  print_result(html_report(model, verdict, {}, importer.excerpts()));
}

void compare_command(const LookArguments& arguments) {
  const auto comparison = compare(subject_of(arguments.paths.at(0)), subject_of(arguments.paths.at(1)));
  arguments.format == Format::json ? print_result(json_comparison(comparison))
                                   : print(document_of(comparison), arguments.format);
}

}  // namespace rankwatch
