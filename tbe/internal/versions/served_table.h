// A ServedTable is a table that an engine serves, or holds ready to serve, together with what its
// updates need: a copy of its remap on the host, and the index of a keyed table's free rows.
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
  // The caller holds ReadLocks on the table, unless no other thread knows of the table yet.
  static absl::StatusOr<std::unique_ptr<ServedTable>> Create(Table table,
                                                             std::optional<int64_t> capacity,
                                                             CopyBytes copy,
                                                             uint32_t generation = 1);
  ServedTable(const ServedTable&) = delete;
  ServedTable& operator=(const ServedTable&) = delete;
  ~ServedTable();

  const Table& table() const { return table_; }

  // Each table that an engine loads gets a new number, from 1 up, which tells it from the other
  // tables of its name. The GPU's cache of rows is keyed by it.
  uint32_t generation() const { return generation_; }

  // Works out the writes that apply `changes`. The caller holds the table's write lock, and
  // destroys the patch before it asks for another. An error's message does not name the table.
  absl::StatusOr<Patch> NewPatch(absl::Span<const NumberedChange> changes,
                                 OtherFormats other_formats = OtherFormats::kRefuse);

  // Sets all of `stats` but the version and the counts. It allocates nothing.
  void Describe(TableStats& stats) const;

 private:
  ServedTable(Table table, CopyBytes copy, uint32_t generation);

  Table table_;
  CopyBytes copy_;
  uint32_t generation_;
  int64_t first_keys_ = 0;  // This is the count of keys until `keys_` exists.
  int64_t capacity_ = 0;

  // The first update makes these.
  std::optional<Remap> host_remap_;
  Buffer remap_copy_;
  std::unique_ptr<KeyIndex> keys_;
};

}  // namespace tbe
