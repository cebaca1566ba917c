// An OpenFile is a model file that has been made ready for serving rows. It finds out how the file
// can be read, and notices if the file is changed in place.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "tbe/internal/file/input_file.h"

namespace tbe {

// Any number of threads may use it at once. Its messages do not name the file.
class OpenFile {
 public:
  // This reads the file's first block. It throws if it cannot start a thread.
  explicit OpenFile(std::shared_ptr<const InputFile> file);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return is_direct() ? direct_ : file_->descriptor(); }

  bool is_direct() const { return direct_ >= 0; }
  bool takes_io_uring() const { return why_no_ring_.ok() && !lacks_rings_; }

  // A thread calls this if it gets no ring after all, as at a limit on locked memory.
  void StopUsingRings() const { lacks_rings_ = true; }

  // Says how the file is read, and why if that is not the best way. It completes "is read ...".
  std::string DescribeReading() const;

  // Returns DataLoss if the file has been written to or cut short since it was opened. Linux notes
  // a write before it changes any byte, so the reads that came before a check which passes are
  // right. Linux may not note a write through a shared mapping, as on tmpfs.
  absl::Status CheckUnchanged() const;

 private:
  absl::Status OpenDirect(const std::string& path);

  const std::shared_ptr<const InputFile> file_;
  int direct_ = -1;
  int watch_ = -1;
  absl::Status why_not_direct_;
  absl::Status why_no_ring_;
  absl::Status why_not_watched_;
  mutable std::atomic<bool> lacks_rings_ = false;
};

}  // namespace tbe
