// A model: named tables of packed rows.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/layout.h"
#include "tbe/memory.h"

namespace tbe {

inline constexpr int kMaxTables = 1 << 16;

struct Table {
  std::string name;
  TableLayout layout;

  // Keeps the rows and the remap alive. Leave it null to lend memory of your own, which must then
  // outlive the model and every engine made from it, and not change during a lookup.
  std::shared_ptr<const void> owner = nullptr;

  // The GPU whose memory `layout` points to, or none for the host's.
  std::optional<int> gpu = std::nullopt;
};

struct LoadOptions {
  // Check every row against the file's checksums. The header is checked in any case.
  bool verify = true;

  // Map the file read-only instead of reading it, so that processes share one copy. Lookups in
  // large tables are then slower, as the page cache seldom has huge pages. The file must not be
  // changed in place while it is mapped; replacing it, as Save does, is safe.
  bool map = false;

  int threads = 0;                                 // 0: one for each usable core
  std::shared_ptr<Allocator> allocator = nullptr;  // null: HugePageAllocator()
};

// Immutable, so any number of threads may read it. Copies are cheap and share the rows.
class Model {
 public:
  // Serves the rows where they are, without a copy. Refuses an empty list, a name that occurs
  // twice, and a layout that is inconsistent or past the limits, naming the table.
  static absl::StatusOr<Model> FromTables(std::vector<Table> tables);

  // Opens a model file. One that is damaged, cut short or no model is refused with the cause.
  static absl::StatusOr<Model> Load(const std::string& path, const LoadOptions& options = {});

  // Replaces the file at `path` atomically: after a failure or a crash, the old file is intact.
  // The tables must be in host memory.
  absl::Status Save(const std::string& path) const;

  // In byte order of their names.
  absl::Span<const Table> tables() const { return *tables_; }

  // The index of the table in tables().
  std::optional<int> Find(absl::string_view name) const;

 private:
  explicit Model(std::vector<Table> tables);

  std::shared_ptr<const std::vector<Table>> tables_;
};

// Checks all of a layout but its pointers. The message does not name the table.
absl::Status CheckShape(const TableLayout& layout);

// `name` in double quotes for a message, with control characters and what is not UTF-8 escaped.
std::string Quoted(absl::string_view name);

}  // namespace tbe
