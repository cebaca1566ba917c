#include "tbe/row_source.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "tbe/status_macros.h"

namespace tbe {

// The rows are far apart, so the time goes into waiting for them.
void GatherRows(const RowFetch& fetch) {
  constexpr int kLine = 64;
  constexpr int kBytesInFlight = 4096;
  const TableLayout table = fetch.table->layout;
  const int bytes = table.row_bytes();
  const int prefetched = std::min(bytes, kBytesInFlight);
  const size_t ahead = std::max(kBytesInFlight / (bytes + kLine), 2);
  const size_t count = fetch.rows.size();
  for (size_t i = 0; i < count + ahead; ++i) {
    if (i < count) {
      const uint8_t* row = table.row(fetch.rows[i]);
      for (int at = 0; at < prefetched; at += kLine) __builtin_prefetch(row + at, 0, 2);
      __builtin_prefetch(row + prefetched - 1, 0, 2);
    }
    if (i >= ahead) {
      std::memcpy(fetch.out + (i - ahead) * fetch.stride, table.row(fetch.rows[i - ahead]), bytes);
    }
  }
}

absl::Status FetchRows(absl::Span<const RowFetch> fetches) {
  std::map<const RowSource*, std::vector<RowFetch>> by_source;
  for (const RowFetch& fetch : fetches) {
    if (fetch.rows.empty()) continue;
    if (fetch.table->source != nullptr) {
      by_source[fetch.table->source.get()].push_back(fetch);
    } else {
      GatherRows(fetch);
    }
  }
  for (const auto& [source, of_source] : by_source) TBE_RETURN_IF_ERROR(source->Fetch(of_source));
  return absl::OkStatus();
}

absl::Status ReadRows(const Table& table, int64_t first, int64_t count, uint8_t* out) {
  const TableLayout& layout = table.layout;
  if (table.gpu) return InvalidArgument("its rows are in a GPU's memory");
  if (first < 0 || count < 0 || count > layout.rows - first) {
    return InvalidArgument(count, " rows from row ", first, " are not among its ", layout.rows);
  }
  if (count == 0) return absl::OkStatus();
  if (table.read != nullptr) return table.read(first, count, out);
  if (table.source != nullptr) {
    std::vector<uint32_t> rows(count);
    std::iota(rows.begin(), rows.end(), static_cast<uint32_t>(first));
    return table.source->Fetch({{&table, rows, out, layout.stride}});
  }
  std::memcpy(out, layout.row(static_cast<uint32_t>(first)), count * layout.stride);
  return absl::OkStatus();
}

}  // namespace tbe
