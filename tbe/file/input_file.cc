#include "tbe/file/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace tbe {

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(const std::string& path) {
  std::shared_ptr<InputFile> file(new InputFile);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status = {};
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &status) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  if (!S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(S_ISDIR(status.st_mode) ? "it is a directory"
                                                              : "it is not a regular file");
  }
  file->size_ = status.st_size;
  return file;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::Read(int64_t offset, int64_t bytes, void* to) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got == 0) return absl::DataLossError("the file was cut short while it was being read");
    if (got < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read it");
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const uint8_t>> InputFile::Map() const {
  void* data = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map it");
  return std::shared_ptr<const uint8_t>(
      static_cast<const uint8_t*>(data),
      [data, size = size_](const uint8_t*) { munmap(data, size); });
}

}  // namespace tbe
