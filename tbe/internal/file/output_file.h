// A file that replaces another atomically.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tbe {

// Until Commit, what is at the path stays untouched and the new file has no name, so a killed
// writer leaves nothing. On file systems without O_TMPFILE, such as NFS, the new file has a hidden
// staging name meanwhile, and the next writer of the path removes what a killed one has left.
// Writers of one path may run at once, and the last to commit wins. Messages do not name the file.
class OutputFile {
 public:
  // A symbolic link is followed. A file that is replaced passes on its owner, group, permissions
  // and access control list, as far as the writer and the file system may set them.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Any number of threads may write at once. Gaps between writes read as zeros.
  absl::Status Write(int64_t offset, int64_t bytes, const void* from) const;

  // Syncs the file and puts it at the path, unless the call has been cancelled (tbe/cancel.h).
  absl::Status Commit();

 private:
  OutputFile() = default;

  mode_t InitialMode() const;
  void InheritAccess() const;
  absl::Status CreateStaged();
  absl::Status StageNamelessFile();
  absl::Status Sync() const;

  std::filesystem::path path_;
  std::optional<struct stat> replaced_;  // the file that was at the path
  std::filesystem::path staging_path_;   // empty while the new file has no name
  int descriptor_ = -1;
};

}  // namespace tbe
