// This file has the check that refuses a table whose values are too small for its format. The
// quantizers count the fate of each row (see row_fate.h) as they go, on any device and in any
// number of pieces. They then bring the counts here.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "quant/row_fate.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// A RowCensus counts how many rows have each fate.
struct RowCensus {
  std::array<int64_t, kRowFates> counts = {};

  int64_t& operator[](RowFate fate) { return counts[static_cast<int>(fate)]; }
  int64_t operator[](RowFate fate) const { return counts[static_cast<int>(fate)]; }
  void Add(const RowCensus& other);
};

// This is QuantizeRows for a piece of a table. It adds the rows to `census`, and leaves it to the
// caller to check the census of the whole table.
absl::Status QuantizePiece(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                           int64_t first_row, QuantizationError* error, RowCensus& census);

// This is QuantizeRows for the rows of an update. Vanished rows do not count against the update,
// since the rest of their table may be healthy.
absl::Status QuantizeUpdate(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out);

// Returns InvalidArgument if `format` loses more rows than it keeps, and names a format that would
// do. Rows of zeros count for neither side. Nor do vanished rows in a table that also has ordinary
// ones, since weight decay leaves such rows in healthy tables.
absl::Status CheckTableSurvives(RowFormat format, const RowCensus& census);

// Makes the same check of a batch of rows. A few lost rows say nothing of their table, so a batch
// that loses fewer than 64 always passes.
absl::Status CheckBatchSurvives(RowFormat format, const RowCensus& census);

// Returns the error for a row that does not fit `format`. `lo` and `hi` are its least and greatest
// elements.
absl::Status RefuseRow(RowFormat format, int64_t row, float lo, float hi);

}  // namespace tbe
