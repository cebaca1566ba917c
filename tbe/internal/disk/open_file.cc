#include "tbe/internal/disk/open_file.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tbe/internal/disk/block_reader.h"

namespace tbe {

OpenFile::OpenFile(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {
  // This path leads to the open file itself, even if another file has taken its name.
  const std::string path = absl::StrCat("/proc/self/fd/", file_->descriptor());
  why_not_direct_ = OpenDirect(path);
  if (!is_direct()) posix_fadvise(descriptor(), 0, 0, POSIX_FADV_RANDOM);

  // A writer can set the file's time back, as `cp -p` does, but it cannot take back an event.
  watch_ = inotify_init1(IN_CLOEXEC);
  if (watch_ < 0 || inotify_add_watch(watch_, path.c_str(), IN_MODIFY | IN_ONESHOT) < 0) {
    why_not_watched_ = FileError(errno, "inotify is refused");
  }

  // The ring is tried on a thread of its own, because closing a ring interrupts the system calls of
  // the threads that have used it.
  why_no_ring_ =
      std::async(std::launch::async, [this] { return BlockReader().TryRing(descriptor()); }).get();
}

OpenFile::~OpenFile() {
  if (direct_ >= 0) close(direct_);
  if (watch_ >= 0) close(watch_);
}

// Some file systems refuse O_DIRECT when a file is opened, and others when it is read.
absl::Status OpenFile::OpenDirect(const std::string& path) {
  alignas(kBlockBytes) uint8_t block[kBlockBytes];
  direct_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
  if (direct_ >= 0 && pread(direct_, block, kBlockBytes, 0) >= 0) return absl::OkStatus();
  const int error = errno;
  if (direct_ >= 0) close(std::exchange(direct_, -1));
  return FileError(error, "O_DIRECT is refused");
}

std::string OpenFile::DescribeReading() const {
  return absl::StrCat(
      why_no_ring_.ok() ? "with io_uring"
                        : absl::StrCat("by threads (", why_no_ring_.message(), ")"),
      is_direct() ? " and O_DIRECT"
                  : absl::StrCat(", through the page cache (", why_not_direct_.message(), ")"),
      why_not_watched_.ok() ? ""
                            : absl::StrCat(". Only the file's size and time can show a change (",
                                           why_not_watched_.message(), ")"));
}

// Nobody reads the watch's events, so they stay, also for a forked child. A write leaves two: its
// own, and the end of the watch. The second can also come alone, when the file loses its last name.
absl::Status OpenFile::CheckUnchanged() const {
  absl::Status status = file_->CheckUnchanged();
  int bytes = 0;
  ioctl(watch_, FIONREAD, &bytes);
  if (!absl::IsDataLoss(status) && bytes <= int{sizeof(inotify_event)}) return status;
  return absl::DataLossError(
      "it has been cut short, overwritten or touched since it was opened. Swap an intact file in, "
      "and in future replace the file by renaming another over it");
}

}  // namespace tbe
