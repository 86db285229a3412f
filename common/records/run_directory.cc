#include "common/records/run_directory.h"

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/strf.h"

namespace rankwatch {

std::string log_file(Rank rank, Stream stream) {
  const auto* kind = rank >= kFirstSharedFile ? ".shared" : rank >= kFirstOwnFile ? ".found" : "";
  return strf("logs/rank-{}{}.{}", rank % kMostRanks, kind, stream == Stream::output ? "out" : "err");
}

std::string profile_file(Rank rank) { return strf("profiles/rank-{}.nsys-rep", rank); }

std::string blob_file(int snapshot, Node node, std::string_view name) {
  return strf("blobs/snapshot-{}.node-{}.{}", snapshot, node, name);
}

StoredRecord stored_form(const Record& record) {
  StoredRecord stored;
  const auto add_blob = [&](int snapshot, const char* name, std::string content) {
    if (content.empty()) return;
    stored.blobs.push_back({.path = blob_file(snapshot, record.node.value_or(0), name), .content = std::move(content)});
  };
  const auto set_line = [&](Event rest) {
    stored.line = json::stored(Record{record.time, record.node, std::move(rest)});
  };

  if (const auto* stacks = std::get_if<Stacks>(&record.event)) {
    add_blob(stacks->snapshot, kStacksBlob, json::stored(record.event));
    set_line(Stacks{.snapshot = stacks->snapshot});
  } else if (const auto* gpus = std::get_if<GpuState>(&record.event)) {
    add_blob(gpus->snapshot, kTableBlob, gpus->table);
    add_blob(gpus->snapshot, kXmlBlob, gpus->xml);
    set_line(GpuState{.snapshot = gpus->snapshot, .problem = gpus->problem});
  } else if (const auto* ras = std::get_if<RasAnswer>(&record.event)) {
    add_blob(ras->snapshot, kRasBlob, ras->reply);
    set_line(RasAnswer{.snapshot = ras->snapshot});
  } else {
    stored.line = json::stored(record);
  }
  stored.line += '\n';
  return stored;
}

std::string stored_form(const Manifest& manifest) {
  return json::text_of(json::Json::parse(json::stored(manifest)), 2) + "\n";
}

Manifest read_manifest(const std::string& directory) {
  const auto path = directory + "/" + kManifestFile;
  const auto text = read_file(path);
  if (!text) throw Error{strf("{} is not a run directory: cannot read {}: {}", directory, kManifestFile, errno_text())};

  const auto source = json::parsed(*text, false);
  const auto version = source.find("format_version");
  if (version == source.end() || !version->is_number_integer()) throw Error{path + " is not a rankwatch manifest"};
  if (version->get<int>() > kFormatVersion) {
    throw Error{
        strf("{} has format version {}; this rankwatch reads up to {}", directory, version->get<int>(), kFormatVersion),
        "open it with a newer rankwatch"};
  }
  try {
    auto manifest = json::loaded<Manifest>(source);
    if (manifest.nodes.empty()) throw Error{"it has no node"};
    return manifest;
  } catch (const Error& error) {
    throw Error{strf("{} is damaged: {}", path, error.what())};
  }
}

}  // namespace rankwatch
