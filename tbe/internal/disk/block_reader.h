// A BlockReader makes the system calls that read blocks of a file. With io_uring it keeps many
// reads under way at once, and without it one.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"

struct io_uring;

namespace tbe {

// O_DIRECT needs offsets, sizes and addresses that are multiples of the device's block size. This
// is the usual one of SSDs, and a multiple of the other that they have, which is 512.
inline constexpr int64_t kBlockBytes = 4096;

// A BlockRead is a range of whole blocks, of which the first `needed` bytes must exist.
struct BlockRead {
  int64_t offset;
  int32_t bytes;
  int32_t needed;
  size_t first_extent;  // These two are for the ReadQueue's own use.
  size_t end_extent;
};

// A ReadQueue gives a reader its work, and takes the results.
class ReadQueue {
 public:
  // Returns a read that nobody has taken yet, or null.
  virtual const BlockRead* Next() = 0;

  // Takes the bytes of a read, which are valid only during the call. It does not throw.
  virtual void Deliver(const BlockRead& read, const uint8_t* bytes) = 0;

 protected:
  ~ReadQueue() = default;
};

// One thread may use it. That thread waits for as long as the disk takes.
class BlockReader {
 public:
  static constexpr int kDepth = 128;  // A ring has at most this many reads under way.

  BlockReader();
  BlockReader(const BlockReader&) = delete;
  BlockReader& operator=(const BlockReader&) = delete;
  ~BlockReader();

  // Sets up the ring, if it has none yet. Without a ring, Run reads with pread.
  absl::Status UseRing();

  // Tells whether the ring can read the file. Old kernels have rings, but not this operation.
  absl::Status TryRing(int descriptor);

  // Makes reads until the queue has no more, or until one fails. None is longer than `max_bytes`.
  // The message of an error does not name the file.
  absl::Status Run(int descriptor, int64_t max_bytes, ReadQueue& queue);

 private:
  absl::Status Reserve(int64_t bytes);
  absl::Status RunInRing(int descriptor, int64_t max_bytes, ReadQueue& queue);
  absl::Status SubmitAndWait();

  std::unique_ptr<io_uring> ring_;
  uint8_t* buffer_ = nullptr;
  int64_t buffer_bytes_ = 0;
};

}  // namespace tbe
