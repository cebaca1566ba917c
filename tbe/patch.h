// Turns the changes of one table into plain writes. All that can go wrong with an update goes wrong
// here, before a byte of the table has changed.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/key_index.h"
#include "tbe/layout.h"
#include "tbe/update.h"

namespace tbe {

struct Write {
  uint8_t* to;  // in the memory of the table's device
  const uint8_t* from;
  int32_t bytes;
};

struct NumberedChange {
  const RowChange* change;
  size_t number;  // in its batch
};

struct Patch {
  // `table` has its rows where they are served, and `host_remap` is its remap or a copy on the
  // host. `keys` is given for a hash remap. The message does not name the table.
  static absl::StatusOr<Patch> Create(const TableLayout& table, const Remap& host_remap,
                                      KeyIndex* keys, absl::Span<const NumberedChange> changes);

  std::vector<int64_t> ids;   // all that it names
  std::vector<Write> writes;  // no two overlap. They read from the next two
  std::vector<uint8_t> rows;
  std::vector<RemapSlot> slots;  // those that a copy of the remap on a GPU needs
  std::optional<KeyIndex::Draft> keys;
};

}  // namespace tbe
