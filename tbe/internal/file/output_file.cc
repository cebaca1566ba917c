#include "tbe/internal/file/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "crc32c/crc32c.h"
#include "tbe/cancel.h"
#include "tbe/internal/file/input_file.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // Linux follows as many symbolic links.
constexpr char kTemporarySuffix[] = ".partial";

// Returns the text with which the names of all temporary files of `path` begin.
std::string TemporaryPrefix(const fs::path& path) {
  return absl::StrCat(".tbe-", absl::Hex(crc32c::Crc32c(path.filename().string())), ".");
}

fs::path NewTemporaryPath(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / absl::StrCat(TemporaryPrefix(path), absl::Hex(random()),
                                           absl::Hex(random()), kTemporarySuffix);
}

// A writer holds a lock on its temporary file, to show others that it is alive. Nothing else
// depends on the lock, so a file system may refuse it.
void MarkAsInUse(int descriptor) {
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
}

// Removes a temporary file whose writer has died. On a file system without locks, a writer counts
// as dead when it has not written for a day.
void RemoveIfAbandoned(const fs::path& temporary) {
  const int descriptor = open(temporary.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return;
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (flock(descriptor, LOCK_SH | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return;
    std::error_code error;
    const fs::file_time_type written = fs::last_write_time(temporary, error);
    if (error || written > fs::file_time_type::clock::now() - std::chrono::hours(24)) return;
  }
  unlink(temporary.c_str());
}

void RemoveAbandonedFiles(const fs::path& path) {
  const std::string prefix = TemporaryPrefix(path);
  const auto names = NamesInDirectory(path.parent_path());
  if (!names.ok()) return;
  for (const std::string& name : *names) {
    if (absl::StartsWith(name, prefix) && absl::EndsWith(name, kTemporarySuffix)) {
      RemoveIfAbandoned(path.parent_path() / name);
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  std::error_code error;
  file->path_ = fs::absolute(path, error);
  // weakly_canonical stops at a link whose target is yet to be made.
  std::error_code no_link;
  for (int i = 0; i < kMaxLinks && !error && fs::is_symlink(file->path_, no_link); ++i) {
    file->path_ = file->path_.parent_path() / fs::read_symlink(file->path_, error);
  }
  if (!error) file->path_ = fs::weakly_canonical(file->path_, error);
  if (error) return OpenError(error.value(), "cannot create it");
  if (struct stat old = {}; stat(file->path_.c_str(), &old) == 0) file->replaced_ = old;
  if (!file->path_.has_filename() || (file->replaced_ && !S_ISREG(file->replaced_->st_mode))) {
    return InvalidArgument("it is not a regular file, so it is not replaced");
  }
  RemoveAbandonedFiles(file->path_);

  // A nameless file can be given a name only through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    file->descriptor_ = open(file->path_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC,
                             file->InitialMode());
  }
  if (file->descriptor_ < 0) TBE_RETURN_IF_ERROR(file->CreateNamed());
  file->InheritAccess();
  return file;
}

OutputFile::~OutputFile() {
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
  if (descriptor_ >= 0) close(descriptor_);
}

// The new file starts with the old one's permissions, less the umask, so that it grants no more
// access than the old one even where fchmod is refused.
mode_t OutputFile::InitialMode() const {
  return replaced_ ? replaced_->st_mode & ACCESSPERMS : DEFFILEMODE;
}

// Gives the new file the old one's group, permissions, access control list and owner. Any of these
// steps may be refused, and the file is written all the same.
void OutputFile::InheritAccess() const {
  if (!replaced_) return;
  std::ignore = fchown(descriptor_, -1, replaced_->st_gid);
  fchmod(descriptor_, InitialMode());
  std::vector<char> list(XATTR_SIZE_MAX);
  for (const char* name : {"system.posix_acl_access", "system.nfs4_acl"}) {
    const ssize_t bytes = getxattr(path_.c_str(), name, list.data(), list.size());
    if (bytes >= 0) {
      fsetxattr(descriptor_, name, list.data(), bytes, 0);
    } else if (errno == ENODATA) {
      fremovexattr(descriptor_, name);  // The directory's default list may have given it one.
    }
  }
  // The owner comes last, because the steps above need the file to be the writer's.
  std::ignore = fchown(descriptor_, replaced_->st_uid, -1);
}

// Opens a new, empty file under a temporary name.
absl::Status OutputFile::CreateNamed() {
  while (true) {
    fs::path temporary = NewTemporaryPath(path_);
    descriptor_ = open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, InitialMode());
    if (descriptor_ < 0) return OpenError(errno, "cannot create it");
    temporary_path_ = std::move(temporary);
    MarkAsInUse(descriptor_);
    // Before the file was locked, another writer may have removed it as abandoned.
    if (access(temporary_path_.c_str(), F_OK) == 0 || errno != ENOENT) return absl::OkStatus();
    close(std::exchange(descriptor_, -1));
  }
}

// Gives the nameless file a temporary name. If the link is refused, it copies the file instead.
absl::Status OutputFile::NameNamelessFile() {
  MarkAsInUse(descriptor_);
  fs::path temporary = NewTemporaryPath(path_);
  if (linkat(AT_FDCWD, absl::StrCat("/proc/self/fd/", descriptor_).c_str(), AT_FDCWD,
             temporary.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    temporary_path_ = std::move(temporary);
    return absl::OkStatus();
  }
  const int nameless = std::exchange(descriptor_, -1);
  const absl::Cleanup closer = [nameless] { close(nameless); };
  TBE_RETURN_IF_ERROR(CreateNamed());
  InheritAccess();
  std::vector<char> buffer(kBytesPerSystemCall);
  for (int64_t offset = 0;;) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(nameless, buffer.data(), buffer.size(), offset));
    if (got < 0) return FileError(errno, "cannot write it");
    if (got == 0) return Sync();
    TBE_RETURN_IF_ERROR(Write(offset, got, buffer.data()));
    offset += got;
  }
}

absl::Status OutputFile::Write(int64_t offset, int64_t bytes, const void* from) const {
  for (int64_t done = 0; done < bytes;) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    const ssize_t put = pwrite(descriptor_, static_cast<const char*>(from) + done,
                               std::min(bytes - done, kBytesPerSystemCall), offset + done);
    if (put < 0 && errno != EINTR) return FileError(errno, "cannot write it");
    if (put > 0) done += put;
  }
  return absl::OkStatus();
}

// Flushes the file to its disk. A file system that cannot sync is accepted. Any other error may
// mean that the data is lost.
absl::Status OutputFile::Sync() const {
  if (TEMP_FAILURE_RETRY(fsync(descriptor_)) == 0) return absl::OkStatus();
  if (errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP) return absl::OkStatus();
  return FileError(errno, "cannot write it");
}

absl::Status OutputFile::Commit() {
  TBE_RETURN_IF_ERROR(CheckCancelled());
  TBE_RETURN_IF_ERROR(Sync());
  if (temporary_path_.empty()) TBE_RETURN_IF_ERROR(NameNamelessFile());
  TBE_RETURN_IF_ERROR(CheckCancelled());  // Syncing may have taken a long time.
  const fs::path parent = path_.parent_path();
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    return FileError(errno, "cannot replace it");
  }
  temporary_path_.clear();
  close(std::exchange(descriptor_, -1));
  // The new file is in place, so a failure to sync its directory is not reported.
  const int directory = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory >= 0) {
    fsync(directory);
    close(directory);
  }
  return absl::OkStatus();
}

}  // namespace tbe
