// A table that a store serves now, with what its updates need.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/versions/patch.h"
#include "tbe/stats.h"

namespace tbe {

// One thread at a time may use it.
class ServedTable {
 public:
  // The caller has ReadLocks on the table, unless nobody else knows it yet.
  static absl::StatusOr<std::unique_ptr<ServedTable>> Create(Table table,
                                                             std::optional<int64_t> capacity,
                                                             CopyBytes copy);
  ServedTable(const ServedTable&) = delete;
  ServedTable& operator=(const ServedTable&) = delete;
  ~ServedTable();

  const Table& table() const { return table_; }

  // The caller has the table's write lock, and destroys the patch before it asks for another. The
  // message does not name the table.
  absl::StatusOr<Patch> NewPatch(absl::Span<const NumberedChange> changes);

  // Sets all of `stats` but the version and the counts. It allocates nothing.
  void Describe(TableStats& stats) const;

 private:
  ServedTable(Table table, CopyBytes copy);

  Table table_;
  CopyBytes copy_;
  int64_t first_keys_ = 0;  // the count of keys while there is no `keys_`
  int64_t capacity_ = 0;

  // From the first update on.
  std::optional<Remap> host_remap_;
  Buffer remap_copy_;
  std::unique_ptr<KeyIndex> keys_;
};

}  // namespace tbe
