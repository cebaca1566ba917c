// This file declares OutputFile, through which the library writes every file.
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

// An OutputFile is a new file that replaces the one at a path atomically. Until Commit, the old
// file stays untouched and the new one has no name, so a writer that is killed leaves nothing
// behind.
//
// On file systems without O_TMPFILE, such as NFS, the new file has a hidden temporary name instead,
// and the next writer of the path removes what a killed one has left. Several writers of one path
// may run at once, and the last to commit wins. Messages do not name the file.
class OutputFile {
 public:
  // Opens the new file. If `path` is a symbolic link, its target is replaced. The new file gets the
  // old one's owner, group, permissions and access control list, as far as the writer may set them.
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
  absl::Status CreateNamed();
  absl::Status NameNamelessFile();
  absl::Status Sync() const;

  std::filesystem::path path_;
  std::optional<struct stat> replaced_;   // This describes the file that was at the path.
  std::filesystem::path temporary_path_;  // This is empty while the new file has no name.
  int descriptor_ = -1;
};

}  // namespace tbe
