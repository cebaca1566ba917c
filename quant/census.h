// Refuses a table that its format would mostly lose. The quantizers count the fate of each row as
// they go, on any device and in any number of pieces, and then ask for the verdict here.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "quant/row_fate.h"
#include "tbe/quant/quantize.h"

namespace tbe {

struct RowCensus {
  std::array<int64_t, kRowFates> counts = {};

  int64_t& operator[](RowFate fate) { return counts[static_cast<int>(fate)]; }
  int64_t operator[](RowFate fate) const { return counts[static_cast<int>(fate)]; }
  void Add(const RowCensus& other);
};

// Like QuantizeRows, for a piece of a table. It adds the rows to `census` and gives no verdict.
absl::Status QuantizePiece(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                           int64_t first_row, QuantizationError* error, RowCensus& census);

// Like QuantizeRows, for the rows of an update. Vanished rows do not count against them, since the
// rest of their table may be healthy.
absl::Status QuantizeUpdate(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out);

// Returns InvalidArgument, naming a format that fits, if `format` loses more rows than it keeps.
// Rows of zeros count for neither side. Nor do vanished rows in a table that also has ordinary
// ones, since weight decay leaves such rows in healthy tables.
absl::Status CheckTableSurvives(RowFormat format, const RowCensus& census);

// The same for a batch of rows. A few lost rows say nothing of their table, so
// a batch that loses fewer than 64 always passes.
absl::Status CheckBatchSurvives(RowFormat format, const RowCensus& census);

// Why MinMaxScaling does not fit a row whose least and greatest elements are `lo` and `hi`.
absl::Status RefuseRow(RowFormat format, int64_t row, float lo, float hi);

}  // namespace tbe
