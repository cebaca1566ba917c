// A file that replaces another atomically.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tbe {

// Until Commit, what is at the path stays untouched and the new file has no name, so a killed
// writer leaves nothing. On file systems without O_TMPFILE, such as NFS, it has a hidden name that
// follows from the path: writers of one path then take turns, and each removes what a killed one
// left. Messages do not name the file.
class OutputFile {
 public:
  // A symbolic link is followed, and a file that is replaced passes on its permissions.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Any number of threads may write at once. Gaps between writes read as zeros.
  absl::Status Write(int64_t offset, int64_t bytes, const void* from) const;

  // Syncs the file, and puts it at the path.
  absl::Status Commit();

 private:
  OutputFile() = default;

  absl::Status Stage();

  std::filesystem::path path_;
  std::filesystem::path staging_path_;  // whoever has a file there holds a lock on that file
  int descriptor_ = -1;
  bool staged_ = false;
};

}  // namespace tbe
