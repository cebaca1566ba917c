// A RowChange writes or erases some rows of one table. Engine::Update (tbe/engine.h) takes a batch
// of them, and applies them in their order while the engine serves.
//
//   engine->Update({tbe::RowChange::Floats("items", ids, {floats.data(), count, dim}),
//                   tbe::RowChange::Erase("users", gone)});
//
// A change only points to its ids and rows, which must be in host memory. The caller owns them, and
// may free them when Update returns.
//
// If any change is bad, Update refuses the whole batch and changes nothing. An id outside its table
// is OutOfRange, and more keys than a table has room for is ResourceExhausted. Other bad changes,
// such as a NaN, a wrong dim or a pruned id, are InvalidArgument.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "tbe/quant/quantize.h"
#include "tbe/request.h"

namespace tbe {

// Make a RowChange with one of its three functions.
struct RowChange {
  enum class Kind : uint8_t { kFloats, kPacked, kErase };

  // Writes row i of `floats` to the row of `ids[i]`, after quantizing it to the table's format. A
  // keyed table (tbe/remap.h) inserts the ids that it lacks.
  static RowChange Floats(std::string table, IndexSpan ids, const FloatRows& floats,
                          QuantizeMethod method = QuantizeMethod::kMinMax) {
    return {Kind::kFloats, std::move(table), ids, floats, method};
  }

  // Does the same with rows that are already packed. They must have the table's format and dim.
  static RowChange Packed(std::string table, IndexSpan ids, const PackedRows& rows) {
    return {Kind::kPacked, std::move(table), ids, {}, {}, rows};
  }

  // Removes ids from a keyed table, so that they become missing keys. It ignores ids that the
  // table lacks. A table that is not keyed refuses it.
  static RowChange Erase(std::string table, IndexSpan ids) {
    return {Kind::kErase, std::move(table), ids};
  }

  Kind kind;
  std::string table;
  IndexSpan ids;
  FloatRows floats = {};
  QuantizeMethod method = QuantizeMethod::kMinMax;
  PackedRows packed = {};
};

}  // namespace tbe
