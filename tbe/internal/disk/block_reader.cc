#include "tbe/internal/disk/block_reader.h"

#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <numeric>
#include <utility>

#include "tbe/internal/file/input_file.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A ring has fewer reads under way if their buffers would take more than this.
constexpr int64_t kMaxRingBytes = 2 << 20;

absl::Status ReadBlocks(int descriptor, const BlockRead& read, uint8_t* to) {
  for (int64_t done = 0; done < read.needed;) {
    const ssize_t got = pread(descriptor, to + done, read.bytes - done, read.offset + done);
    if (got == 0) return absl::DataLossError("it has been cut short");
    if (got < 0 && errno != EINTR) return FileError(errno, "cannot read it");
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

bool IsPassing(int result) { return result == -EINTR || result == -EAGAIN || result == -EBUSY; }

}  // namespace

BlockReader::BlockReader() = default;

BlockReader::~BlockReader() {
  if (ring_ != nullptr) io_uring_queue_exit(ring_.get());
  if (buffer_ != nullptr) munmap(buffer_, buffer_bytes_);
}

absl::Status BlockReader::UseRing() {
  if (ring_ != nullptr) return absl::OkStatus();
  auto ring = std::make_unique<io_uring>();
  const int result = io_uring_queue_init(kDepth, ring.get(), 0);
  if (result < 0) return FileError(-result, "io_uring cannot be set up");
  ring_ = std::move(ring);
  return absl::OkStatus();
}

absl::Status BlockReader::TryRing(int descriptor) {
  TBE_RETURN_IF_ERROR(UseRing());
  TBE_RETURN_IF_ERROR(Reserve(kBlockBytes));
  io_uring_prep_read(io_uring_get_sqe(ring_.get()), descriptor, buffer_, kBlockBytes, 0);
  io_uring_cqe* completion = nullptr;
  while (io_uring_peek_cqe(ring_.get(), &completion) != 0) TBE_RETURN_IF_ERROR(SubmitAndWait());
  const int result = completion->res;
  io_uring_cqe_seen(ring_.get(), completion);
  return result >= 0 ? absl::OkStatus() : FileError(-result, "io_uring cannot read");
}

// A fork must not copy the buffer. Otherwise a direct read that is under way could fill the child's
// copy of a page, and leave the parent with old bytes.
absl::Status BlockReader::Reserve(int64_t bytes) {
  if (bytes <= buffer_bytes_) return absl::OkStatus();
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return absl::ResourceExhaustedError("out of memory");
  madvise(data, bytes, MADV_DONTFORK);
  // A long read into scattered pages takes the disk several requests.
  if (bytes >= kMaxRingBytes) madvise(data, bytes, MADV_HUGEPAGE);
  if (buffer_ != nullptr) munmap(buffer_, buffer_bytes_);
  buffer_ = static_cast<uint8_t*>(data);
  buffer_bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status BlockReader::Run(int descriptor, int64_t max_bytes, ReadQueue& queue) {
  if (ring_ != nullptr) return RunInRing(descriptor, max_bytes, queue);
  TBE_RETURN_IF_ERROR(Reserve(max_bytes));
  while (const BlockRead* read = queue.Next()) {
    TBE_RETURN_IF_ERROR(ReadBlocks(descriptor, *read, buffer_));
    queue.Deliver(*read, buffer_);
  }
  return absl::OkStatus();
}

absl::Status BlockReader::SubmitAndWait() {
  const int result = io_uring_submit_and_wait(ring_.get(), 1);
  if (result >= 0 || IsPassing(result)) return absl::OkStatus();
  // The kernel may still write to the buffer, so its addresses must never be used again.
  io_uring_queue_exit(ring_.get());
  ring_ = nullptr;
  buffer_ = nullptr;
  buffer_bytes_ = 0;
  return FileError(-result, "cannot read it");
}

// Each read that is under way has a slot of the buffer. After a failure no more are begun, but
// those under way must still end before their slots can be used again.
absl::Status BlockReader::RunInRing(int descriptor, int64_t max_bytes, ReadQueue& queue) {
  const auto slots = static_cast<int>(std::clamp<int64_t>(kMaxRingBytes / max_bytes, 1, kDepth));
  TBE_RETURN_IF_ERROR(Reserve(slots * max_bytes));
  std::array<const BlockRead*, kDepth> reads;
  std::array<int, kDepth> free_slots;
  std::iota(free_slots.begin(), free_slots.end(), 0);
  int free = slots;
  absl::Status status;
  while (true) {
    for (const BlockRead* read = nullptr;
         free != 0 && status.ok() && (read = queue.Next()) != nullptr;) {
      const int slot = free_slots[--free];
      reads[slot] = read;
      io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
      io_uring_prep_read(entry, descriptor, buffer_ + slot * max_bytes, read->bytes, read->offset);
      entry->user_data = slot;
    }
    if (free == slots) break;
    TBE_RETURN_IF_ERROR(SubmitAndWait());
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(ring_.get(), &done) == 0;) {
      const auto slot = static_cast<int>(done->user_data);
      const int result = done->res;
      io_uring_cqe_seen(ring_.get(), done);
      free_slots[free++] = slot;
      const BlockRead& read = *reads[slot];
      uint8_t* bytes = buffer_ + slot * max_bytes;
      // A ring may give up on a read, or return only a part of it, where pread would go on.
      if (result < read.needed && status.ok()) {
        status = CatchExceptions([&] {
          return result >= 0 || IsPassing(result) ? ReadBlocks(descriptor, read, bytes)
                                                  : FileError(-result, "cannot read it");
        });
      }
      if (status.ok()) queue.Deliver(read, bytes);
    }
  }
  return status;
}

}  // namespace tbe
