#include "launcher/postmortem/run_bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "diagnostics/reports/redactor.h"
#include "launcher/postmortem/archive_reader.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostMembers = 1 << 20;

std::shared_ptr<const std::string> temporary_folder() {
  auto path = (own_variable("TMPDIR").empty() ? "/tmp" : own_variable("TMPDIR")) + "/rankwatch-run-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) throw os_error("cannot make " + path);
  return {new std::string{path}, [](const std::string* folder) {
            std::error_code ignored;
            fs::remove_all(*folder, ignored);
            delete folder;
          }};
}

// Relative to it. Only what a run consists of: --out may have named a folder with other files.
Strings files_of(const std::string& directory) {
  Strings files;
  for (const auto& entry : fs::recursive_directory_iterator{directory, fs::directory_options::skip_permission_denied}) {
    const auto name = entry.path().lexically_relative(directory).string();
    const bool is_ours = is_one_of(name, {kManifestFile, kEventsFile, kReportFile, kRetryFile}) ||
                         starts_with_any(name, {"logs/rank-", "blobs/snapshot-", "profiles/", "attempts/"});
    if (is_ours && entry.is_regular_file() && !entry.is_symlink()) files.push_back(name);
  }
  std::sort(files.begin(), files.end());
  return files;
}

UniqueFd create_under(const std::string& folder, const std::string& name) {
  const auto path = folder + "/" + name;
  auto file = make_directories(path.substr(0, path.rfind('/')), 0700) ? open_file(path, O_WRONLY | O_CREAT | O_TRUNC)
                                                                      : UniqueFd{};
  if (!file) throw os_error("cannot write " + path);
  return file;
}

std::string owner_of(const std::string& path) {
  struct stat status {};
  const auto* entry = ::stat(path.c_str(), &status) == 0 ? ::getpwuid(status.st_uid) : nullptr;
  return entry != nullptr ? entry->pw_name : "";
}

// `files` are relative to `directory`, and go into the archive under `top`.
void pack(const std::string& directory, const Strings& files, const std::string& top, int output,
          const std::string& file) {
  const std::unique_ptr<archive, int (*)(archive*)> packer{archive_write_new(), archive_write_free};
  const auto check = [&](bool is_well) {
    const char* why = archive_error_string(packer.get());
    if (!is_well) throw Error{strf("cannot write {}: {}", file, why != nullptr ? why : errno_text())};
  };
  archive_write_add_filter_gzip(packer.get());
  archive_write_set_format_pax_restricted(packer.get());
  archive_write_set_bytes_in_last_block(packer.get(), 1);
  check(archive_write_open_fd(packer.get(), output) == ARCHIVE_OK);
  for (const auto& name : files) {
    const auto path = join({directory, name}, "/");
    const auto source = open_file(path, O_RDONLY);
    if (!source) throw os_error("cannot read " + path);
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry{archive_entry_new(), archive_entry_free};
    auto left = fs::file_size(path);  // a live run's files go on growing
    archive_entry_set_pathname(entry.get(), join({top, name}, "/").c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0600);
    archive_entry_set_size(entry.get(), static_cast<la_int64_t>(left));
    check(archive_write_header(packer.get(), entry.get()) == ARCHIVE_OK);
    for (std::string bytes;
         left > 0 && !(bytes = read_some(source.get(), std::min<std::size_t>(left, 1 << 16)).value_or("")).empty();
         left -= bytes.size())
      check(archive_write_data(packer.get(), bytes.data(), bytes.size()) >= 0);
  }
  check(archive_write_close(packer.get()) == ARCHIVE_OK);
}

// libarchive does not verify gzip's checksum.
void verify_checksum(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{gzopen(path.c_str(), "rbe"), gzclose};
  if (!file) throw os_error("cannot read " + path);
  std::string buffer(1 << 16, '\0');
  while (gzread(file.get(), buffer.data(), buffer.size()) > 0) {
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code != Z_OK) throw Error{path + " is damaged: its checksum does not match", "copy it again, or make it anew"};
}

}  // namespace

std::shared_ptr<const std::string> redacted_run(const std::string& directory) {
  const auto manifest = read_manifest(directory);
  auto everyone = manifest;
  for (std::size_t attempt = 1; attempt <= manifest.attempts.size(); ++attempt) {
    const auto folder = strf("{}/attempts/{}", directory, attempt);
    if (!file_exists(folder + "/" + kManifestFile)) continue;  // the disk was full
    for (const auto& node : read_manifest(folder).nodes) everyone.nodes.push_back(node);
  }
  Redactor redactor{everyone, owner_of(directory)};
  auto folder = temporary_folder();
  for (const auto& name : files_of(directory)) {
    // A profile is binary. The verdicts and parsed GPU states have hosts as keys, and can be made again.
    if (contains(name, "profiles/") || name.ends_with(kReportFile) || name.ends_with("gpus.json")) continue;
    const auto target = create_under(*folder, name);
    std::ifstream source{join({directory, name}, "/")};
    for (std::string part; std::getline(source, part, name.ends_with(".json") ? '\0' : '\n');) {
      if (!write_all(target.get(), (contains(name, ".json") ? redactor.json(part) : redactor.text(part)) +
                                       (source.eof() ? "" : "\n")))
        throw os_error("cannot write to " + *folder);
    }
  }
  return folder;
}

void write_bundle(const std::string& directory, const std::string& file, bool redact) {
  const auto source = redact ? redacted_run(directory) : std::make_shared<const std::string>(directory);
  const auto output = open_file(file, O_WRONLY | O_CREAT | O_EXCL);
  if (!output) throw os_error("cannot make " + file);
  try {
    pack(*source, files_of(*source), "run", output.get(), file);
  } catch (const std::exception&) {
    std::remove(file.c_str());
    throw;
  }
}

void write_bundle_of_runs(const std::string& folder, const std::string& file) {
  Strings files;
  for (const auto& entry : fs::recursive_directory_iterator{folder}) {
    const auto name = entry.path().lexically_relative(folder).string();
    if (entry.is_directory() && !contains(name, "/") && !name.starts_with('.')) {
      for (const auto& own : files_of(entry.path())) files.push_back(join({name, own}, "/"));
    }
    if (entry.is_regular_file() && is_one_of(base_name(name), {"result.json", "printed.txt"})) files.push_back(name);
  }
  const auto output = open_file(file, O_WRONLY | O_CREAT | O_EXCL);
  if (!output) throw os_error("cannot make " + file);
  pack(folder, files, "selftest", output.get(), file);
}

std::shared_ptr<const std::string> open_run(const std::string& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return std::make_shared<const std::string>(path);
  const auto file = open_file(path, O_RDONLY);
  if (!file) throw os_error("cannot read " + path);
  const Error not_a_bundle{path + " is neither a run directory nor a bundle", "`rankwatch explain` reads logs"};
  auto folder = temporary_folder();
  ArchiveReader archive{file.get(), path};
  std::size_t count = 0;
  while (const auto member = archive.next()) {
    if (!member->starts_with("run/") || contains(*member, "..") || ++count > kMostMembers) throw Error{not_a_bundle};
    const auto target = create_under(*folder, member->substr(4));
    for (std::string_view bytes; !(bytes = archive.read()).empty();) {
      if (!write_all(target.get(), bytes)) throw os_error("cannot unpack " + path);
    }
  }
  if (!file_exists(*folder + "/" + kManifestFile)) throw Error{not_a_bundle};
  verify_checksum(path);
  return folder;
}

}  // namespace rankwatch
