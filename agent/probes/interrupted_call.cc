#include "agent/probes/interrupted_call.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "agent/probes/native/memory.h"
#include "agent/probes/proc/proc.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

using Pieces = std::vector<RestOfCall::Piece>;

// The kernel's ERESTARTSYS, ERESTARTNOINTR and ERESTARTNOHAND, which only a tracer sees.
constexpr long kRestartAsHandlerSays = 512;
constexpr long kRestartUnlessHandled = 514;
constexpr std::uint64_t kLongestTransfer = 0x7FFFF000;  // Linux cuts any call off there (write(2))

class Transfer {
 public:
  Transfer(Pid pid, int memory, const LeftCall& call)
      : pid_{pid}, memory_{memory}, number_{call.number}, words_{call.arguments} {}

  [[nodiscard]] std::uint64_t flags() const {
    if (number_ == SYS_sendto || number_ == SYS_recvfrom) return words_[3];
    return number_ == SYS_sendmsg || number_ == SYS_recvmsg ? words_[2] : 0;
  }

  // All that the program has asked to transfer. Empty unless the call is one that a signal can cut short.
  [[nodiscard]] Pieces pieces() const {
    switch (number_) {
      case SYS_read:
      case SYS_write:
      case SYS_sendto:
      case SYS_recvfrom:
        return {{words_[1], words_[2]}};
      case SYS_getrandom:
        return {{words_[0], words_[1]}};
      case SYS_sendfile:
        return {{0, words_[3]}};
      case SYS_copy_file_range:
        return {{0, words_[4]}};
      case SYS_writev:
        return vector_at(words_[1], words_[2]);
      case SYS_sendmsg:
      case SYS_recvmsg:
        return pieces_of_message();
      default:
        return {};
    }
  }

  // Whether the call waits until it has transferred everything, as long as no signal comes.
  [[nodiscard]] bool is_meant_whole() const {
    if (number_ == SYS_getrandom) return true;
    const auto info = read_file(proc_path(pid_, strf("fdinfo/{}", static_cast<int>(words_[0]))));
    if (!info || (field_of(*info, "flags", 8) & O_NONBLOCK) != 0) return false;
    if ((flags() & (MSG_DONTWAIT | MSG_PEEK | MSG_OOB | MSG_ZEROCOPY)) != 0) return false;
    switch (number_) {
      case SYS_read:
        return is_one_of(read_link(file()), {"/dev/zero", "/dev/random", "/dev/urandom"});
      case SYS_recvfrom:
      case SYS_recvmsg:
        return (flags() & MSG_WAITALL) != 0 && is_stream_socket();
      case SYS_sendfile:
        return !read_link(file()).starts_with("pipe:");  // into a pipe it sends only as much as fits
      default:
        return true;
    }
  }

 private:
  [[nodiscard]] std::string file() const { return proc_path(pid_, strf("fd/{}", static_cast<int>(words_[0]))); }

  // Before Linux 5.15 all kinds of Unix socket have one name, so none of them counts.
  [[nodiscard]] bool is_stream_socket() const {
    std::array<char, 32> name{};
    ::getxattr(file().c_str(), "system.sockprotoname", name.data(), name.size() - 1);
    return is_one_of(name.data(), {"TCP", "TCPv6", "MPTCP", "MPTCPv6", "UNIX-STREAM"});
  }

  [[nodiscard]] Pieces vector_at(Address address, std::uint64_t count) const {
    Pieces pieces;
    for (std::uint64_t index = 0; index < std::min<std::uint64_t>(count, IOV_MAX); ++index) {
      const auto entry = memory_.read<iovec>(address + index * sizeof(iovec));
      if (!entry) return {};
      pieces.push_back({reinterpret_cast<Address>(entry->iov_base), entry->iov_len});
    }
    return pieces;
  }

  // A receive that has brought descriptors or credentials ends there by itself.
  [[nodiscard]] Pieces pieces_of_message() const {
    const auto message = memory_.read<msghdr>(words_[1]);
    if (!message || (number_ == SYS_recvmsg && message->msg_control != nullptr)) return {};
    return vector_at(reinterpret_cast<Address>(message->msg_iov), message->msg_iovlen);
  }

  Pid pid_;
  Memory memory_;
  std::uint64_t number_;
  decltype(LeftCall::arguments) words_;
};

void remove_front(Pieces& pieces, std::uint64_t count) {
  for (auto& piece : pieces) {
    const auto part = std::min(count, piece.length);
    piece = {piece.address + part, piece.length - part};
    count -= part;
  }
  std::erase_if(pieces, [](const RestOfCall::Piece& piece) { return piece.length == 0; });
}

}  // namespace

bool must_be_repeated(const LeftCall& call, long result) {
  constexpr auto kNotRestarted = std::to_array<std::uint64_t>({
#ifdef SYS_epoll_wait
      SYS_epoll_wait,
#endif
      SYS_epoll_pwait,    SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,    SYS_semtimedop, SYS_io_getevents,
      SYS_io_uring_enter, SYS_accept,       SYS_accept4,         SYS_connect,  SYS_recvfrom,   SYS_recvmsg,
      SYS_recvmmsg,       SYS_sendto,       SYS_sendmsg,         SYS_sendmmsg, SYS_sendfile,   SYS_splice,
      SYS_read,           SYS_readv,        SYS_write,           SYS_writev});
  return result == -EINTR && std::find(kNotRestarted.begin(), kNotRestarted.end(), call.number) != kNotRestarted.end();
}

RestOfCall::RestOfCall(Pid pid, int memory, const StoppedRegisters& registers, const LeftCall& call)
    : original_{registers}, call_{call}, transferred_{system_call_result(registers)} {
  if (transferred_ <= 0) return;
  const Transfer transfer{pid, memory, call};
  flags_ = transfer.flags();
  pieces_ = transfer.pieces();
  auto room = kLongestTransfer;
  for (auto& piece : pieces_) {
    piece.length = std::min(piece.length, room);
    room -= piece.length;
  }
  remove_front(pieces_, transferred_);
  if (!pieces_.empty() && !transfer.is_meant_whole()) pieces_.clear();
}

// A vector's pieces are transferred one by one, so that nothing needs to be written to the process's memory.
StoppedRegisters RestOfCall::next_call() const {
  const auto [address, length] = pieces_.front();
  auto [number, words] = call_;
  switch (number) {
    case SYS_getrandom:
      return before_system_call(original_, {number, {address, length, words[2]}});
    case SYS_sendfile:
    case SYS_copy_file_range:
      words.at(number == SYS_sendfile ? 3 : 4) = length;
      return before_system_call(original_, {number, words});
    case SYS_sendto:
    case SYS_sendmsg:
      return before_system_call(original_, {SYS_sendto, {words[0], address, length, flags_}});
    case SYS_recvfrom:
    case SYS_recvmsg:
      return before_system_call(original_, {SYS_recvfrom, {words[0], address, length, flags_}});
    default:
      return before_system_call(original_, {number == SYS_read ? number : SYS_write, {words[0], address, length}});
  }
}

// After an error or at the end of a file, the whole call would also have returned the bytes transferred until then.
void RestOfCall::add_result(long result) {
  if (result > 0) {
    transferred_ += result;
    remove_front(pieces_, result);
  } else if (result != -EINTR && (-result < kRestartAsHandlerSays || -result > kRestartUnlessHandled)) {
    pieces_.clear();
  }
}

StoppedRegisters RestOfCall::on_return() const {
  auto registers = original_;
  set_system_call_result(registers, transferred_);
  return registers;
}

}  // namespace rankwatch
