// A DiskReader reads many small ranges of a file at once, within a deadline.
//
// The calling thread never touches the file. Threads of the reader do, and the caller only waits
// for them. So a disk that hangs holds up those threads, while the caller gives up on time. With
// io_uring, one thread keeps a deep queue of reads under way. Without it, many threads each make
// one read at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/internal/disk/open_file.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/fork.h"
#include "tbe/internal/util/task_pool.h"

namespace tbe {

// An Extent is a range of a file, with the memory that it is to be read into.
struct Extent {
  int64_t offset;
  int64_t bytes;
  uint8_t* out;
};

// Any number of threads may use it at once, and so may a forked child.
class DiskReader {
 public:
  explicit DiskReader(std::shared_ptr<const InputFile> file)
      : file_(std::make_shared<const OpenFile>(std::move(file))) {}

  const OpenFile& file() const { return *file_; }

  // Reads the extents. Those that follow one another in the list share a read if they lie in the
  // same block or in neighbouring ones. It succeeds only if the file is still unchanged afterwards.
  // Nothing is written to the extents' memory once it has returned. It can be cancelled
  // (tbe/cancel.h), and throws if memory runs out. The message of an error does not name the file.
  absl::Status Read(absl::Span<const Extent> extents, Clock::time_point deadline) const;

 private:
  const std::shared_ptr<const OpenFile> file_;
  mutable PerProcess<TaskPool> ring_threads_;
  mutable PerProcess<TaskPool> plain_threads_;
};

}  // namespace tbe
