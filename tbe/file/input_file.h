// A regular file that is read by position.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tbe {

// Any number of threads may read at once. Messages do not name the file.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);

  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // As it was when the file was opened.
  int64_t size() const { return size_; }

  // Reads exactly `bytes`. A file that has been cut short gives an error, where a mapping of it
  // would give SIGBUS.
  absl::Status Read(int64_t offset, int64_t bytes, void* to) const;

  // The whole file, read-only. The mapping may outlive this object.
  absl::StatusOr<std::shared_ptr<const uint8_t>> Map() const;

 private:
  InputFile() = default;

  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace tbe
