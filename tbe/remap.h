// Pruned tables: gives a table a remap from ids to its rows, in either of FBGEMM's forms.
//
// The calls copy their input, which is in host memory as the table is, and replace any remap that
// the table had. The first two refuse an empty remap, and a row that the table lacks.
#pragma once

#include "absl/status/statusor.h"
#include "tbe/model.h"
#include "tbe/request.h"

namespace tbe {

// `rows[id]` is the row of `id`, or -1 if it was pruned. An id past the array is a bad id.
absl::StatusOr<Table> WithArrayRemap(Table table, IndexSpan rows);

// `pairs` holds an id, its row, an id, its row and so on, in any order. Pairs whose id is -1 are
// passed over, so FBGEMM's hash table serves as it is. Any id from 0 up may then be looked up, and
// one that has no pair, or the row -1, acts as pruned. An id with two different rows is refused.
absl::StatusOr<Table> WithHashRemap(Table table, IndexSpan pairs);

// The same with `keys[i]` as the id of row i, for every row. The table may have none yet:
// EngineOptions::capacities makes room, and Engine::Update inserts and erases keys.
absl::StatusOr<Table> WithKeys(Table table, IndexSpan keys);

}  // namespace tbe
