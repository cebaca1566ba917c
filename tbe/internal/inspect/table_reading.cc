#include "tbe/internal/inspect/table_reading.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "quant/scalar.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/row_source.h"

namespace tbe {

absl::Status RowReader::Read(absl::Span<const uint32_t> numbers) {
  rows_.assign(numbers.size(), nullptr);
  if (table_.source != nullptr) return Fetch(numbers);
  int64_t first = kMaxRows;
  int64_t end = 0;
  for (const uint32_t number : numbers) {
    if (number == kNoRow) continue;
    first = std::min<int64_t>(first, number);
    end = std::max(end, int64_t{number} + 1);
  }
  if (end == 0) return absl::OkStatus();

  const int64_t stride = table_.layout.stride;
  if (!table_.in_memory() && (end - first) * stride > kMaxBatchBytes) {
    table_.layout.remap = {};  // Only the rows need to be copied.
    TBE_ASSIGN_OR_RETURN(const std::vector<Table> whole, ReadIntoHost({table_}, nullptr));
    table_ = whole.front();
  }
  if (!table_.in_memory()) {
    copies_.resize((end - first) * stride);
    TBE_RETURN_IF_ERROR(ReadRows(table_, first, end - first, copies_.data()));
  }
  const uint8_t* first_row = table_.in_memory() ? table_.layout.row(first) : copies_.data();
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != kNoRow) rows_[i] = first_row + (numbers[i] - first) * stride;
  }
  return absl::OkStatus();
}

// Each call of the source asks for few rows, so that it ends well within the source's deadline.
absl::Status RowReader::Fetch(absl::Span<const uint32_t> numbers) {
  constexpr int64_t kMaxRowsPerFetch = 8192;
  const int stride = table_.layout.stride;
  copies_.resize(numbers.size() * stride);
  std::vector<uint32_t> wanted;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] == kNoRow) continue;
    rows_[i] = &copies_[wanted.size() * stride];
    wanted.push_back(numbers[i]);
  }
  const size_t step = std::min(RowsPerPiece(stride), kMaxRowsPerFetch);
  for (size_t first = 0; first < wanted.size(); first += step) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    const auto some = absl::MakeConstSpan(wanted).subspan(first, step);
    TBE_RETURN_IF_ERROR(table_.source->Fetch({{&table_, some, &copies_[first * stride], stride}}));
  }
  return absl::OkStatus();
}

void DecodeRow(const TableLayout& table, const uint8_t* row, float* values) {
  const RowHeader header = LoadHeader(table.format, row);
  const bool has_codes = IsInteger(table.format);
  for (int column = 0; column < table.dim; ++column) {
    const float stored = LoadStored(table.format, row, column);
    const float value = has_codes ? std::fma(header.scale, stored, header.bias) : stored;
    values[column] = value;
    if (std::isnan(value)) std::memcpy(&values[column], &kNanBits32, sizeof(float));
  }
}

}  // namespace tbe
