#include "tbe/file/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "crc32c/crc32c.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr mode_t kNewFileMode = 0666;
constexpr int kMaxLinks = 40;  // as in Linux

// Waits for the lock on an open file, and tells whether `path` still names that file.
absl::StatusOr<bool> LockAt(int descriptor, const std::filesystem::path& path) {
  while (flock(descriptor, LOCK_EX) != 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot lock its temporary file");
  }
  struct stat opened = {};
  struct stat named = {};
  return fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

// Waits until the writer of the file at `path` has finished, or removes it if the writer is dead.
absl::Status Vacate(const std::filesystem::path& path) {
  const auto failure = [&] {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot remove ", path.filename().string()));
  };
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return errno == ENOENT ? absl::OkStatus() : failure();
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  TBE_ASSIGN_OR_RETURN(const bool abandoned, LockAt(descriptor, path));
  return abandoned && unlink(path.c_str()) != 0 ? failure() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  std::error_code error;
  file->path_ = std::filesystem::absolute(path, error);
  // weakly_canonical stops at a link whose target is yet to be made.
  std::error_code no_link;
  for (int i = 0; i < kMaxLinks && !error && std::filesystem::is_symlink(file->path_, no_link);
       ++i) {
    file->path_ = file->path_.parent_path() / std::filesystem::read_symlink(file->path_, error);
  }
  if (!error) file->path_ = std::filesystem::weakly_canonical(file->path_, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot create it");
  struct stat old = {};
  const bool replaces = stat(file->path_.c_str(), &old) == 0;
  if (!file->path_.has_filename() || (replaces && !S_ISREG(old.st_mode))) {
    return InvalidArgument("it is not a regular file, so it is not replaced");
  }
  const std::filesystem::path directory = file->path_.parent_path();
  const uint32_t name_hash = crc32c::Crc32c(file->path_.filename().string());
  file->staging_path_ = directory / absl::StrCat(".tbe-", absl::Hex(name_hash), ".partial");

  // A nameless file can be given a name only through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    file->descriptor_ = open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (file->descriptor_ < 0) TBE_RETURN_IF_ERROR(file->Stage());
  if (replaces && fchmod(file->descriptor_, old.st_mode & ACCESSPERMS) != 0) {
    return absl::ErrnoToStatus(errno, "cannot keep its permissions");
  }
  return file;
}

OutputFile::~OutputFile() {
  if (staged_) unlink(staging_path_.c_str());
  if (descriptor_ >= 0) close(descriptor_);
}

// Puts the nameless file at the staging path, or else creates one there.
absl::Status OutputFile::Stage() {
  const bool nameless = descriptor_ >= 0;
  if (nameless) TBE_RETURN_IF_ERROR(LockAt(descriptor_, staging_path_).status());
  while (!staged_) {
    if (nameless) {
      staged_ = linkat(AT_FDCWD, absl::StrCat("/proc/self/fd/", descriptor_).c_str(), AT_FDCWD,
                       staging_path_.c_str(), AT_SYMLINK_FOLLOW) == 0;
      if (staged_) break;
    } else {
      descriptor_ =
          open(staging_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
      if (descriptor_ >= 0) {
        // Until it is locked, another writer may take it for abandoned.
        TBE_ASSIGN_OR_RETURN(staged_, LockAt(descriptor_, staging_path_));
        if (!staged_) close(std::exchange(descriptor_, -1));
        continue;
      }
    }
    if (errno != EEXIST) return absl::ErrnoToStatus(errno, "cannot create it");
    TBE_RETURN_IF_ERROR(Vacate(staging_path_));
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Write(int64_t offset, int64_t bytes, const void* from) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done, offset + done);
    if (put < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot write it");
    if (put > 0) done += put;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (fsync(descriptor_) != 0) return absl::ErrnoToStatus(errno, "cannot write it");
  if (!staged_) TBE_RETURN_IF_ERROR(Stage());
  const std::filesystem::path parent = path_.parent_path();
  if (rename(staging_path_.c_str(), path_.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot replace it");
  }
  staged_ = false;
  close(std::exchange(descriptor_, -1));
  // The new file is in place, so a failure from here on must not be reported as one to write it.
  const int directory = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory >= 0) {
    fsync(directory);
    close(directory);
  }
  return absl::OkStatus();
}

}  // namespace tbe
