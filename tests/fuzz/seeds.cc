#include "tests/fuzz/seeds.h"

#include <algorithm>
#include <cstring>

#include "agent/probes/python/python_layout.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/wire/messages.h"

namespace rankwatch {
namespace {

std::string source(const std::string& path) { return read_file(SOURCE_DIRECTORY "/" + path).value(); }

Strings names_in(const std::string& folder) {
  auto names = list_directory(SOURCE_DIRECTORY "/" + folder);
  std::sort(names.begin(), names.end());
  return names;
}

std::string python_image(int minor) {
  std::string image(12 << 10, '\0');
  const auto put = [&](Address address, Address value) { std::memcpy(&image[address], &value, sizeof value); };
  if (minor >= 13) {
    // The table of offsets, in which each member is where its entry is.
    for (Address entry = 24; entry < 648; entry += 8) put(entry, entry);
    image.replace(0, 8, "xdebugpy");
    put(40, 704);
  }
  const auto file = memory_file(image);
  const auto l = python_layout(minor, Memory{file.get()}, 0).value();
  enum : Address {
    interpreter = 1024,
    thread = 2048,
    frame = 3072,
    caller = 4096,
    code = 5120,
    name = 6144,
    lines = 7168,
    cframe = 8192
  };
  put(l.runtime_interpreters, interpreter);
  put(interpreter + l.interpreter_threads, thread);
  put(thread + l.thread_frame, minor == 11 || minor == 12 ? cframe : frame);
  put(cframe + l.cframe_frame, frame);
  put(frame + l.frame_back, caller);
  for (const Address one : {frame, caller}) {
    put(one + l.frame_code, code);
    put(one + l.frame_position, minor <= 10 ? 4 : code + l.code_bytecode + 4);
  }
  if (minor >= 11) image[caller + l.frame_owner] = 3;
  put(code + l.code_name, name);
  put(code + l.code_file, name);
  put(code + l.code_lines, lines);
  put(name + l.object_size, 4);
  put(name + l.string_state, 0b1100100);
  image.replace(name + l.ascii_data, 4, "step");
  put(lines + l.object_size, 8);
  put(lines + l.bytes_data, 0x0102'F003'0204'80E8);
  image.back() = static_cast<char>(minor);
  return image;
}

void shrink(Event& event) {
  if (auto* inventory = std::get_if<Inventory>(&event)) inventory->facts = {{"driver", "550.54"}};
  auto* stacks = std::get_if<Stacks>(&event);
  if (stacks == nullptr) return;
  const auto keep = [](auto& items, std::size_t most) { items.resize(std::min(items.size(), most)); };
  for (auto& rank : stacks->ranks) {
    if (rank.collectives.size() > 2) rank.collectives.erase(rank.collectives.begin(), rank.collectives.end() - 2);
    for (auto& process : rank.processes) {
      keep(process.threads, 1);
      for (auto& thread : process.threads) keep(thread.native, 4);
    }
  }
}

// A stored run, cut down to a size at which a mutation is likely to matter and quick to try.
std::string run_seed(const std::string& folder) {
  constexpr int kLastOfAKind = 4;  // on each node
  const auto manifest = read_manifest(folder);
  std::vector<Record> records;
  std::map<std::pair<std::size_t, Node>, int> left;
  const auto left_like = [&](const Record& record) -> int& {
    return left[{record.event.index(), record.node.value_or(0)}];
  };
  read_records(folder, manifest, [&](const Record& record) { ++left_like(records.emplace_back(record)); });
  std::string lines;
  std::string blobs;
  for (auto& record : records) {
    if (left_like(record)-- > kLastOfAKind) continue;
    shrink(record.event);
    const auto stored = stored_form(record);
    lines += stored.line;
    for (const auto& blob : stored.blobs) blobs += strf("{}{}\n{}", kNextFile, base_name(blob.path), blob.content);
  }
  return stored_form(manifest) + kNextFile + lines + blobs;
}

}  // namespace

Strings host_file_seeds() {
  Strings seeds{"me@rack[1-2]-n[01-04,07]:2,[fd00::2]:4"};
  for (const auto& name : names_in("tests/data/hostfiles")) seeds.push_back(source("tests/data/hostfiles/" + name));
  return seeds;
}

Strings job_file_seeds() {
  return {source("examples/roles/rpc.json"), source("examples/roles/byteps.json"),
          source("examples/roles/ps-lite.json")};
}

Strings known_hosts_seeds() {
  return {"n1,10.0.0.* ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA\n@revoked !n2,n? ssh-rsa AAAAB3NzaC1yc2E=\n",
          "|1|c2FsdHNhbHRzYWx0c2FsdHNhbHQ=|aGFzaGhhc2hoYXNoaGFzaGhhc2g= ssh-ed25519 AAAA\n@cert-authority [n1]:22 a b"};
}

Strings ssh_config_seeds() {
  return {
      "Host n* !n2\n  HostName %h.example\n  Port=22\n  IdentityFile \"~/a key\"\n  Ciphers ^aes*\nHost *\n"
      "  ConnectTimeout 5\n  UserKnownHostsFile %d/a %u\n  StrictHostKeyChecking accept-new\n  ProxyJump none\n"};
}

Strings option_seeds() {
  return {"100mbit,on=n1,peer=n2,dir=in,at=1m30s,delay=5ms,jitter=1ms,loss=1%", "1h30m", "2.5gbit"};
}

Strings wire_seeds() {
  Strings seeds{encode(Reply{Output{.bytes = "a line\n"}}), encode(Bootstrap{.addresses = {"::1"}}),
                encode(Order{Start{.ranks = {{.variables = {{"A", "b"}}}}, .node_of_rank = {0, 1}}}),
                encode(Order{Prepare{.tasks = {{.command = {"true"}}}}}), encode(Order{Shape{.limits = {{}}}})};
  const std::string run = SOURCE_DIRECTORY "/tests/data/runs/segfault";
  std::set<std::size_t> kinds;
  read_records(run, read_manifest(run), [&](const Record& record) {
    if (kinds.insert(record.event.index()).second) seeds.push_back(encode(Reply{Observed{record.event}}));
  });
  return seeds;
}

Strings pmi_seeds() {
  return {
      "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=get_appnum\ncmd=put kvsname=k key=a value=b\n"
      "cmd=barrier_in\ncmd=get key=a\nmcmd=spawn\nendcmd\ncmd=abort exitcode=3\ncmd=finalize\n"};
}

Strings log_seeds() {
  Strings seeds;
  for (const auto& line : split(source("tests/data/logs.txt"), "\n")) {
    if (line.starts_with("=== ")) {
      seeds.emplace_back();
    } else if (!seeds.empty()) {
      seeds.back() += line + "\n";
    }
  }
  return seeds;
}

Strings recorder_seeds() {
  return {
      source("tests/data/flight-recorder.pickle"),
      R"({"entries": [{"process_group": ["0", "default_pg"], "collective_seq_id": 1, "is_p2p": false, )"
      R"("profiling_name": "gloo:all_reduce", "input_sizes": [[4]], "input_dtypes": ["Float"], "retired": true}]})"};
}

Strings gpu_seeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): long seeds are several literals
  return {
      source("tests/data/nvidia-smi.xml"),
      "| NVIDIA-SMI 550.54   Driver Version: 550.54   CUDA Version: 12.4 |\n|=====+=====+=====|\n"
      "|   0  NVIDIA H100   On  |   00000000:18:00.0 Off |     0 |\n| N/A   31C   P0   70W /  700W |   5MiB /  "
      "81559MiB |   0%   Default |\n"
      "| Processes: |\n|    0   N/A  N/A   4242   C   python   500MiB |\n",
      "Driver Version : 550.54\nAttached GPUs : 1\nGPU 00000000:18:00.0\n    Product Name : H100\n    FB Memory "
      "Usage\n        Used : 5 MiB\n",
      "GPU 0: H100 (UUID: GPU-1)\n\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n",
      "NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.",
      "n1:42:43 [0] NCCL INFO comm 0x1 rank 0 nranks 2 commId 0x2 - Init START\nn1:42:43 [0] NCCL INFO Channel 00/0 : "
      "0[0] -> 1[0] [send] via NET/IB/0",
      "#0-0 (1a) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n  3 ranks have launched up "
      "to operation 7\n"
      "  Rank 2 has launched up to operation 6 -- GPU 0 managed by process 42 on node 10.0.0.2\n",
      R"({"communicators": [{"ranks": [{"rank": 0, "pid": 1, "host": "a", "status": {"async_error": 0}, "collective_counts": {"AllReduce": 2}}], "missing_ranks": [{"rank": 1}]}]})",
      "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n 8 2 float sum -1 1.5 0.1 0.2 0 "
      "1.5 0.1 0.2 0\n# Avg bus bandwidth : 0.2\n"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

Strings run_seeds() {
  Strings seeds;
  for (const auto& run : names_in("tests/data/runs")) {
    if (!contains(run, ".")) seeds.push_back(run_seed(SOURCE_DIRECTORY "/tests/data/runs/" + run));
  }
  return seeds;
}

Strings mpi_seeds() {
  Strings seeds;
  for (const char flavor : {'\1', '\2'}) {
    std::string words;
    for (char word = 0; word < 61; ++word) words += std::string{word == 0 ? flavor : word, 0, 0, 0, 0, 0, 0, 0};
    seeds.push_back(words);
  }
  return seeds;
}

Strings python_seeds() {
  Strings seeds;
  for (int minor = 8; minor <= 14; ++minor) seeds.push_back(python_image(minor));
  return seeds;
}

}  // namespace rankwatch
