#include "tbe/internal/file/input_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tbe/cancel.h"
#include "tbe/status_macros.h"

namespace tbe {

absl::Status OpenError(int error, absl::string_view message) {
  return error == ENOENT ? absl::ErrnoToStatus(error, message) : FileError(error, message);
}

absl::Status FileError(int error, absl::string_view message) {
  const absl::Status status = absl::ErrnoToStatus(error, message);
  return absl::IsNotFound(status) ? absl::FailedPreconditionError(status.message()) : status;
}

absl::StatusOr<std::vector<std::string>> NamesInDirectory(const std::string& directory) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  if (listing == nullptr) return FileError(errno, "cannot list it");
  std::vector<std::string> names;
  errno = 0;
  for (const dirent* entry = nullptr; (entry = readdir(listing.get())) != nullptr; errno = 0) {
    const absl::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return FileError(errno, "cannot list it");
  std::sort(names.begin(), names.end());
  return names;
}

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(const std::string& path) {
  std::shared_ptr<InputFile> file(new InputFile);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status = {};
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &status) != 0) {
    return OpenError(errno, "cannot open it");
  }
  if (!S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(S_ISDIR(status.st_mode) ? "it is a directory"
                                                              : "it is not a regular file");
  }
  fcntl(file->descriptor_, F_SETFL, 0);  // With O_NONBLOCK, io_uring would not wait for the disk.
  file->size_ = status.st_size;
  file->modified_ = status.st_mtim;
  return file;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::Read(int64_t offset, int64_t bytes, void* to) const {
  for (int64_t done = 0; done < bytes;) {
    if (done != 0) TBE_RETURN_IF_ERROR(CheckCancelled());
    const ssize_t got = pread(descriptor_, static_cast<char*>(to) + done,
                              std::min(bytes - done, kBytesPerSystemCall), offset + done);
    if (got == 0) return absl::DataLossError("the file was cut short while it was being read");
    if (got < 0 && errno != EINTR) return FileError(errno, "cannot read it");
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

absl::Status InputFile::CheckUnchanged() const {
  struct stat now = {};
  if (fstat(descriptor_, &now) != 0) return FileError(errno, "cannot read it");
  if (now.st_size == size_ && now.st_mtim.tv_sec == modified_.tv_sec &&
      now.st_mtim.tv_nsec == modified_.tv_nsec) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the file was changed while it was being read");
}

absl::StatusOr<std::shared_ptr<const uint8_t>> InputFile::Map() const {
  void* data = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (data == MAP_FAILED) return FileError(errno, "cannot map it");
  return std::shared_ptr<const uint8_t>(
      static_cast<const uint8_t*>(data),
      [data, size = size_](const uint8_t*) { munmap(data, size); });
}

}  // namespace tbe
