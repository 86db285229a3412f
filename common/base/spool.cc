#include "common/base/spool.h"

#include <fcntl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "common/base/compression.h"
#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/framing.h"

namespace rankwatch {
namespace {

constexpr std::size_t kOverhead = sizeof(std::string);  // so that tiny messages fill the queue too

// A write to a network file system whose server is gone never returns, and a spool's owner must not stop.
const Strings& local_folders() {
  // The magic numbers of NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS, SMB2, PanFS, Weka and FUSE.
  static constexpr std::array<std::uint32_t, 10> kRemote{0x6969,     0x0BD00BD0, 0x47504653, 0x19830326, 0x00C36400,
                                                         0xFF534D42, 0xFE534D42, 0xAAD7AAEA, 0x18031977, 0x65735546};
  static const Strings folders = [] {
    Strings found{own_variable("TMPDIR"), "/var/tmp", "/tmp"};
    std::erase_if(found, [](const std::string& folder) {
      struct statfs status {};
      return ::statfs(folder.c_str(), &status) != 0 ||
             std::find(kRemote.begin(), kRemote.end(), static_cast<std::uint32_t>(status.f_type)) != kRemote.end();
    });
    return found;
  }();
  return folders;
}

UniqueFd nameless_file() {
  for (const auto& folder : local_folders()) {
    auto path = folder + "/rankwatch-spool-XXXXXX";
    UniqueFd file{::mkostemp(path.data(), O_CLOEXEC)};
    if (!file) continue;
    ::unlink(path.c_str());
    return file;
  }
  return {};
}

}  // namespace

Spool::Spool(OnDrop on_drop, SpoolLimits limits) : on_drop_{std::move(on_drop)}, limits_{limits} {
  local_folders();  // now, and not when a file system may have died
}

void Spool::Queue::push(std::string message) {
  bytes += message.size() + kOverhead;
  messages.push_back(std::move(message));
}

std::string Spool::Queue::pop() {
  auto message = std::move(messages.front());
  messages.pop_front();
  bytes -= message.size() + kOverhead;
  return message;
}

void Spool::push(std::string message) {
  if (empty()) {
    first_ = std::move(message);
    return;
  }
  std::string stored;
  append_compressed(stored, message);
  if (tail_.bytes == 0 && read_at_ == write_at_ && head_.bytes < limits_.memory) return head_.push(std::move(stored));
  tail_.push(std::move(stored));
  while (tail_.bytes > limits_.memory) {
    const auto oldest = tail_.pop();
    if (!spill(oldest)) on_drop_(expanded(oldest));
  }
}

std::optional<std::string> Spool::pop() {
  if (first_) return std::exchange(first_, std::nullopt);
  if (head_.bytes != 0) return expanded(head_.pop());
  if (read_at_ != write_at_) return expanded(unspill());
  if (tail_.bytes != 0) return expanded(tail_.pop());
  return std::nullopt;
}

bool Spool::spill(const std::string& message) {
  if (write_at_ + message.size() > limits_.disk) return false;
  if (!file_) file_ = nameless_file();
  const auto frame = framed(message);
  const auto written = ::pwrite(file_.get(), frame.data(), frame.size(), static_cast<off_t>(write_at_));
  if (written != static_cast<ssize_t>(frame.size())) return false;
  write_at_ += frame.size();
  return true;
}

std::string Spool::unspill() {
  std::uint32_t length = 0;
  if (::pread(file_.get(), &length, sizeof length, static_cast<off_t>(read_at_)) != sizeof length) {
    throw os_error("cannot read spooled output back");
  }
  auto message = read_at(file_.get(), read_at_ + sizeof length, length);
  read_at_ += sizeof length + length;
  if (read_at_ == write_at_) {
    file_.reset();
    read_at_ = write_at_ = 0;
  }
  return message;
}

}  // namespace rankwatch
