#include "tests/support/memory_source.h"

#include <algorithm>
#include <vector>

#include "tests/support/status.h"

namespace tbe::test {

Model MemorySource::Remote(int step) const {
  std::vector<Table> tables(rows_.tables().begin(), rows_.tables().end());
  for (int i = 0; i < static_cast<int>(tables.size()); i += step) {
    tables[i].layout.data = nullptr;
    tables[i].internal.write_lock = nullptr;
    tables[i].source = shared_from_this();
    tables[i].number_in_source = i;
  }
  return Must(Model::FromTables(std::move(tables)));
}

absl::Status MemorySource::Fetch(absl::Span<const RowFetch> fetches) const {
  if (absl::Status status = before_fetch(); !status.ok()) return status;
  for (const RowFetch& fetch : fetches) {
    const TableLayout& table = rows_.tables()[fetch.table->number_in_source].layout;
    uint8_t* out = fetch.out;
    for (const uint32_t row : fetch.rows) {
      if (row >= table.rows || fetch.stride < table.row_bytes()) {
        ADD_FAILURE() << "asked for row " << row << " of " << table.rows << ", with stride "
                      << fetch.stride;
        return absl::InternalError("a bad fetch");
      }
      std::copy_n(table.row(row), table.row_bytes(), out);
      out += fetch.stride;
    }
  }
  return absl::OkStatus();
}

}  // namespace tbe::test
