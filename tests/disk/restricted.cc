#include "tests/disk/restricted.h"

#include <fcntl.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <future>
#include <vector>

#include "tests/support/status.h"

// The headers of the oldest supported Linux lack these, which have the same values on every
// processor.
#ifndef __NR_io_uring_setup
#define __NR_io_uring_setup 425  // NOLINT(bugprone-reserved-identifier)
#define __NR_io_uring_enter 426  // NOLINT(bugprone-reserved-identifier)
#endif
#ifndef SECCOMP_RET_USER_NOTIF
#define SECCOMP_RET_USER_NOTIF 0x7fc00000U
#define SECCOMP_FILTER_FLAG_NEW_LISTENER 8
#endif

namespace tbe::test {

void WithRefusals(const Refusals& refusals, absl::FunctionRef<void()> work) {
  const auto fail_if = [](bool refused, uint32_t error) -> sock_filter {
    return BPF_STMT(BPF_RET | BPF_K, refused ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_ALLOW);
  };
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_io_uring_setup, 0, 1),
      fail_if(refusals.io_uring, EPERM),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_pread64, 0, 1),
      fail_if(refusals.reads, EIO),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_DIRECT, 0, 1),
      fail_if(refusals.direct, EINVAL),
      fail_if(false, 0),
  };
  const sock_fprog program = {static_cast<uint16_t>(filter.size()), filter.data()};
  std::async(std::launch::async, [&] {
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    work();
  }).get();
}

HungReads::~HungReads() {
  for (const int listener : listeners_) close(listener);
}

// The kernel holds each such call until a listener answers it, which none ever does.
void HungReads::Run(absl::FunctionRef<void()> work) {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_io_uring_enter, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_pread64, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program = {std::size(filter), filter};
  std::async(std::launch::async, [&] {
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    listeners_.push_back(static_cast<int>(syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER,
                                                  SECCOMP_FILTER_FLAG_NEW_LISTENER, &program)));
    ASSERT_GE(listeners_.back(), 0);
    work();
  }).get();
}

bool HasIoUring() {
  static const bool has = std::async(std::launch::async, [] {
                            io_uring ring = {};
                            if (io_uring_queue_init(1, &ring, 0) != 0) return false;
                            io_uring_queue_exit(&ring);
                            return true;
                          }).get();
  return has;
}

Model Streamed(const std::string& path, bool verify) {
  LoadOptions options;
  options.stream = true;
  options.verify = verify;
  return Must(Model::Load(path, options));
}

}  // namespace tbe::test
