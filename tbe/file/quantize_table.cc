// This file implements QuantizeTable, which shares the rows out among the threads of a pool.
#include "tbe/file/quantize_table.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "quant/census.h"
#include "tbe/executor.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status Fill(Table& table, const FloatRows& floats, const QuantizeOptions& options,
                  QuantizationError* error) {
  constexpr int64_t kPieceElements = 1 << 18;
  const RowEncoding encoding = {options.format, options.method, options.stride};
  TBE_RETURN_IF_ERROR(CheckQuantizable(floats, encoding));
  const int stride = options.stride != 0 ? options.stride : RowBytes(options.format, floats.dim);
  table.layout = {nullptr, floats.rows, floats.dim, stride, options.format};
  TBE_RETURN_IF_ERROR(CheckShape(table.layout));
  TBE_ASSIGN_OR_RETURN(const Buffer rows,
                       Buffer::Allocate(table.layout.bytes(), options.allocator));
  table.layout.data = rows.data();
  table.owner = rows.owner();
  table.internal.write_lock = std::make_shared<WriteLock>();

  const int64_t piece_rows = kPieceElements / floats.dim;
  const int64_t pieces = (floats.rows + piece_rows - 1) / piece_rows;
  TBE_ASSIGN_OR_RETURN(const auto pool,
                       NewThreadPool(pieces <= 1 && options.threads == 0 ? 1 : options.threads));
  // The pieces' errors are added in order, so that their sum does not depend on the thread count.
  std::vector<QuantizationError> errors(error != nullptr ? pieces : 0);
  std::mutex census_mutex;
  RowCensus census;  // Guarded by census_mutex.
  TBE_RETURN_IF_ERROR(ForEachPiece(*pool, pieces, [&](int64_t piece, int) {
    const int64_t first = piece * piece_rows;
    RowCensus of_piece;
    TBE_RETURN_IF_ERROR(
        QuantizePiece(floats.Slice(first, std::min(piece_rows, floats.rows - first)), encoding,
                      rows.data() + first * stride, first,
                      error != nullptr ? &errors[piece] : nullptr, of_piece));
    const std::lock_guard lock(census_mutex);
    census.Add(of_piece);
    return absl::OkStatus();
  }));
  if (error != nullptr) {
    *error = {};
    for (const QuantizationError& of_piece : errors) error->Add(of_piece);
  }
  return CheckTableSurvives(options.format, census);
}

}  // namespace

absl::StatusOr<Table> QuantizeTable(std::string name, const FloatRows& floats,
                                    const QuantizeOptions& options, QuantizationError* error) {
  Table table = {std::move(name), {}};
  const absl::Status status = CatchExceptions([&] { return Fill(table, floats, options, error); });
  if (!status.ok()) return Within(status, "table ", Quoted(table.name));
  return table;
}

}  // namespace tbe
