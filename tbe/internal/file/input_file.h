// This file declares InputFile, and the other wrappers of the system calls that read files.
#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tbe {

// These two turn an errno into a status. Callers take NotFound to mean that a path does not exist,
// so only OpenError returns it, and only for ENOENT. Abseil alone returns it for ENODEV and ENXIO
// too.
absl::Status OpenError(int error, absl::string_view message);
absl::Status FileError(int error, absl::string_view message);

// Returns the names in a directory, sorted and without "." and "..". It avoids std::filesystem,
// because libstdc++'s iterator ends the process if it runs out of memory.
absl::StatusOr<std::vector<std::string>> NamesInDirectory(const std::string& directory);

// A read or write of more bytes than this is split, so that it can be cancelled (tbe/cancel.h).
inline constexpr int64_t kBytesPerSystemCall = 1 << 20;

// An InputFile is an open regular file that is read by position. Any number of threads may read it
// at once. Its messages do not name the file.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);

  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Returns the size that the file had when it was opened.
  int64_t size() const { return size_; }

  // Returns the open descriptor, which this object owns.
  int descriptor() const { return descriptor_; }

  // Reads exactly `bytes` bytes. If the file has been cut short, this returns an error, whereas
  // touching a mapping of it would raise SIGBUS.
  absl::Status Read(int64_t offset, int64_t bytes, void* to) const;

  // Returns DataLoss if the file has been written to since it was opened, as what has been read may
  // then mix two versions. Replacing the file under its name does not count.
  absl::Status CheckUnchanged() const;

  // Maps the whole file read-only. The mapping may outlive this object.
  absl::StatusOr<std::shared_ptr<const uint8_t>> Map() const;

 private:
  InputFile() = default;

  int descriptor_ = -1;
  int64_t size_ = 0;
  timespec modified_ = {};
};

}  // namespace tbe
