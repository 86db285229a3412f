#include "tests/fuzz/targets.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "agent/inrank/mpi_record.h"
#include "agent/mpi/pmi1_server.h"
#include "agent/probes/mpi_reader.h"
#include "agent/probes/python/python_stack.h"
#include "agent/probes/python/python_variables.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "common/records/compaction.h"
#include "common/records/flight_recorder.h"
#include "common/wire/link.h"
#include "diagnostics/import/output_importer.h"
#include "diagnostics/import/parsers/nccl_log.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/import/parsers/ras_reply.h"
#include "diagnostics/import/parsers/traceback.h"
#include "diagnostics/reports/html/html_report.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/status_report.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/hosts/host_list.h"
#include "launcher/hosts/host_names.h"
#include "launcher/hosts/job_file.h"
#include "launcher/members/ssh/known_hosts.h"
#include "launcher/shaping/shape_spec.h"
#include "tests/fuzz/seeds.h"

namespace rankwatch {
namespace {

void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error{property};
}

// Gives each reader the input, and refuses it only if all do.
template <typename... Readers>
void any_of(Readers... readers) {
  const auto takes = [](auto reader) {
    try {
      reader();
      return 1;
    } catch (const Error&) {
      return 0;
    }
  };
  if ((takes(readers) + ...) == 0) throw Error{"all refuse it"};
}

std::string path_of(const UniqueFd& file) { return strf("/proc/self/fd/{}", file.get()); }

void host_files(std::string_view input) {
  const auto check = [](const std::vector<Host>& hosts) {
    require(hosts.size() <= kMostHosts, "the hosts are bounded");
    for (const auto& host : hosts)
      require(!host.name().starts_with('-') && !contains_any(host.host, {" ", ";", "\n"}) && host.slots.value_or(1) > 0,
              "a host is safe for ssh");
  };
  any_of([&] { check(parse_host_file(input, "hosts")); }, [&] { check(parse_host_list(input)); });
}

void job_files(std::string_view input) { parse_job_file(input, "job"); }

void known_hosts(std::string_view input) {
  const auto file = memory_file(input);
  const KnownHosts hosts{{.known_as = "n1", .user_known_hosts = {path_of(file)}}};
  // No text holds its own base64.
  require(input.empty() || hosts.judge(input) != HostKey::known, "a key that is not listed is not known");
  static_cast<void>(hosts.key_types());
}

void ssh_config(std::string_view input) {
  if (contains(lower_case(input), "include")) return;  // it would read this machine's files
  const auto file = memory_file(input);
  const auto target = SshConfig{{.config_file = path_of(file)}, "/home", "me"}.target({"n1"});
  for (const auto& [keyword, list] : target.algorithm_lists) allowed_algorithms({"aes128-ctr"}, list);
}

void options(std::string_view input) {
  any_of([&] { parse_shape(input); }, [&] { require(parse_duration(input) >= 0ms, "a time is not negative"); });
}

void reply(std::string_view input) {
  const auto message = decode_reply(input);
  require(encode(decode_reply(encode(message))) == encode(message), "a message survives the wire");
  const auto* observed = std::get_if<Observed>(&message);
  if (observed == nullptr) return;
  const auto stored = stored_form(Record{.event = observed->event});
  require(stored.line.find('\n') == stored.line.size() - 1, "a record is one line");
  for (const auto& blob : stored.blobs)
    require(blob.path.starts_with("blobs/") && blob.path.rfind('/') == 5, "an agent names no file of its own");
}

void wire(std::string_view input) {
  Link link{[](std::string_view) {}};
  link.send("unanswered");
  any_of([&] { reply(input); }, [&] { decode_order(input); }, [&] { decode_bootstrap(input); },
         [&] { link.receive(input); });
}

void pmi(std::string_view input) {
  EventLoop loop;
  std::vector<Gather> shares;
  const Start order{.ranks = {{}}, .node_of_rank = {0}};
  Pmi1Server server{loop,
                    order,
                    {.on_gather = [&](const Gather& share) { shares.push_back(share); },
                     .on_connected = [](Rank) {},
                     .on_abort = [](Rank, int) {}}};
  const auto rank = server.connect(order.ranks.front());
  require(write_all(rank.get(), strf("{}\ncmd=finalize\n", input.substr(0, 30000))), "the socket takes it");
  const auto answered = loop.on_readable(rank.get(), [&] { loop.stop(); });
  loop.run();
  for (const auto& share : shares) server.on({share.key, share.bytes});
  require(read_some(rank.get()).value_or("").starts_with("cmd="), "the server still answers");
}

void report_on(const JobModel& model, const History& history) {
  const auto verdict = diagnose(model);
  require(!verdict.summary.empty(), "a verdict says something");
  text_report(model, verdict);
  json_report(model, verdict);
  html_report(model, verdict, history, {});
  if (model.manifest.run_id.empty()) return;
  text_status(model, verdict, "run", "ended");
  json_status(model, verdict, "run", "ended");
  const auto profile = profile_of(model);
  json_profile(model, profile);
  html_profile(model, profile);
  if (const auto* snapshot = model.snapshots.last()) text_stacks(model, *snapshot, {});
}

void logs(std::string_view input) {
  OutputImporter live{[](Rank, const Event&) {}};
  live.add(1s, 0, Stream::errors, input);
  live.settle(2s, 0);
  LogImporter importer;
  importer.begin_file("job.log");
  if (importer.add(input.substr(0, input.size() / 2))) importer.add(input.substr(input.size() / 2));
  importer.end_file();
  report_on(model_of(importer.finish()), {});
}

void recorders(std::string_view input) { read_flight_recorder(input); }

void gpu_output(std::string_view input) {
  for (const auto parse : {parse_smi_xml, parse_smi_query, parse_smi_table, parse_smi_nvlink}) parse(input);
  parse_ras_reply(input);
  NcclTestsReader benchmark;
  for (const auto& line : split(input, "\n")) {
    parse_xid(line);
    parse_nccl_line(line);
    benchmark.add(line);
  }
}

void runs(std::string_view input) {
  const std::string folder = std::filesystem::temp_directory_path() / ("rankwatch-fuzz-" + random_hex(8));
  const std::shared_ptr<void> removal{nullptr, [&](void*) { std::filesystem::remove_all(folder); }};
  std::filesystem::create_directories(folder + "/blobs");
  const auto files = split(input, {&kNextFile, 1});
  for (std::size_t index = 0; index < files.size(); ++index) {
    const auto name = files[index].substr(0, files[index].find('\n'));
    if (index < 2) replace_file(strf("{}/{}", folder, index == 0 ? kManifestFile : kEventsFile), files[index]);
    if (index >= 2 && !contains(name, "/"))
      replace_file(strf("{}/blobs/{}", folder, name), files[index].substr(name.size()));
  }
  JobModel model{read_manifest(folder)};
  History history;
  read_records(folder, model.manifest, [&](const Record& record) {
    model.add(record);
    history.add(record, model.manifest);
  });
  report_on(model, history);
  if (input.size() % 8 == 0) compact_records(folder, 0);
}

void python_images(std::string_view input) {
  const auto file = memory_file(input);
  PythonReader reader{Memory{file.get()}, input.empty() ? 0 : input.back(), 0};
  const auto threads = reader.read({1}).threads;
  if (threads.empty()) throw Error{"it has no stack"};
  VariableReader variables{reader.objects(), {}, [](Address) { return 1; }};
  variables.add(threads.begin()->second, 1, 1);
  for (const auto& frame : variables.finish()) require(frame.variables.size() < 1000, "the variables are bounded");
}

// The input is repeated until it fills the record, since most of that is lists.
void mpi_records(std::string_view input) {
  std::string image{input};
  while (!input.empty() && image.size() < sizeof(MpiRecord)) image += image;
  const auto file = memory_file(image);
  RankStacks rank;
  add_mpi_calls(rank, Memory{file.get()}, 0, true);
  if (!rank.mpi) throw Error{"it is of no known MPI"};
  for (const auto& transfer : rank.mpi->open) require(transfer.peer.value_or(0) >= 0, "a peer is a rank");
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static const std::vector<FuzzTarget> targets{
      {"host-files", host_files, host_file_seeds},
      {"job-files", job_files, job_file_seeds},
      {"known-hosts", known_hosts, known_hosts_seeds},
      {"ssh-config", ssh_config, ssh_config_seeds},
      {"options", options, option_seeds},
      {"wire", wire, wire_seeds},
      {"pmi", pmi, pmi_seeds},
      {"logs", logs, log_seeds},
      {"recorders", recorders, recorder_seeds},
      {"gpu-output", gpu_output, gpu_seeds},
      {"runs", runs, run_seeds},
      {"python-images", python_images, python_seeds},
      {"mpi-records", mpi_records, mpi_seeds},
  };
  return targets;
}

}  // namespace rankwatch
