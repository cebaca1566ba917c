// A batch for Engine::Update: a list of changes, which take effect in their order.
//
//   engine->Update({tbe::RowChange::Floats("items", ids, {floats.data(), count, dim}),
//                   tbe::RowChange::Erase("users", gone)});
//
// The ids and rows are views of host memory, which is read during the call only.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "tbe/quant/quantize.h"
#include "tbe/request.h"

namespace tbe {

struct RowChange {
  enum class Kind : uint8_t { kFloats, kPacked, kErase };

  // A row for each id, which is quantized to the table's format. A keyed table, which is one with a
  // hash remap, inserts the ids that it lacks.
  static RowChange Floats(std::string table, IndexSpan ids, const FloatRows& floats,
                          QuantizeMethod method = QuantizeMethod::kMinMax) {
    return {Kind::kFloats, std::move(table), ids, floats, method};
  }

  // The same with rows in the table's own format and dim.
  static RowChange Packed(std::string table, IndexSpan ids, const PackedRows& rows) {
    return {Kind::kPacked, std::move(table), ids, {}, {}, rows};
  }

  // For keyed tables only. The ids then act as pruned. Those that the table lacks are passed over.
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
