#include "benchmarks/disk/bare_reader.h"

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "tbe/memory.h"
#include "tbe/status_macros.h"

namespace tbe::bench {

absl::Status ReadBare(const std::string& path, int depth, int bytes,
                      absl::FunctionRef<std::optional<int64_t>()> next) {
  // A buffer of this size is aligned to a huge page, and so as O_DIRECT needs.
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(std::max(depth * bytes, 2 << 20)));
  const int file = open(path.c_str(), O_RDONLY | O_DIRECT);
  if (file < 0) return absl::ErrnoToStatus(errno, path);
  const absl::Cleanup close_file = [&] { close(file); };
  io_uring ring = {};
  if (const int result = io_uring_queue_init(depth, &ring, 0); result < 0) {
    return absl::ErrnoToStatus(-result, "io_uring");
  }
  const absl::Cleanup close_ring = [&] { io_uring_queue_exit(&ring); };

  int under_way = 0;
  const auto begin_read = [&](uint64_t slot) {
    const std::optional<int64_t> offset = next();
    if (!offset) return;
    io_uring_sqe* entry = io_uring_get_sqe(&ring);
    io_uring_prep_read(entry, file, buffer.data() + slot * bytes, bytes, *offset);
    entry->user_data = slot;
    ++under_way;
  };
  for (int slot = 0; slot < depth; ++slot) begin_read(slot);
  absl::Status status;
  while (under_way != 0) {
    io_uring_submit_and_wait(&ring, 1);
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring, &done) == 0; --under_way) {
      if (done->res < 0) status = absl::ErrnoToStatus(-done->res, path);
      const uint64_t slot = done->user_data;
      io_uring_cqe_seen(&ring, done);
      begin_read(slot);
    }
  }
  return status;
}

}  // namespace tbe::bench
