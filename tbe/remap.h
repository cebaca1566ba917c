// This file declares the functions that give a table a remap. Without one, an id is a row number.
// With one, each id is first translated to a row number. That serves pruned tables, from which
// rarely used rows have been removed, and keyed tables, whose ids may be any 64-bit numbers but -1.
// The first two functions take the two forms of remap that FBGEMM uses.
//
// Each function returns the table with its new remap, which replaces any that it had. The table and
// the input must be in host memory. The input is copied, so the caller may free it afterwards. Any
// number of calls may run at once. Bad input gets InvalidArgument, with the name of the table.
#pragma once

#include "absl/status/statusor.h"
#include "tbe/model.h"
#include "tbe/request.h"

namespace tbe {

// `rows[id]` is the row of `id`, or -1 if that id was pruned. A lookup treats an id past the end of
// the array as a bad id. An empty array is refused, and so is a row that the table does not have.
absl::StatusOr<Table> WithArrayRemap(Table table, IndexSpan rows);

// `pairs` holds an id, its row, the next id, its row and so on, with the ids in any order. Pairs
// whose id is -1 are ignored, so FBGEMM's hash table can be passed as it is. Every id may
// then be looked up. One that has no pair, or whose row is -1, is called a missing key, and acts as
// a pruned id.
//
// It refuses an empty list, an id with two different rows, and a row that the table does not have.
absl::StatusOr<Table> WithHashRemap(Table table, IndexSpan pairs);

// Makes a keyed table in which `keys[i]` is the id of row i. There must be one key for each row,
// and a key that is -1 or is repeated is refused. The table may start with no rows at all:
// EngineOptions::capacities reserves room for more keys, and Engine::Update inserts and erases
// them.
absl::StatusOr<Table> WithKeys(Table table, IndexSpan keys);

// Makes the missing keys of a keyed table read row number `row`, in place of zeros. The id -1 still
// gives zeros. This copies nothing, so the table may be anywhere. Giving the table another remap
// afterwards drops its default row.
//
// The default row is stored with the table. If exactly one key has this row, an update of that key
// changes the row. A key that shares it with other keys gets a row of its own when it is written,
// as with any shared row. Erasing a key leaves the default row as it is, and no new key ever takes
// it. Engine::Swap refuses a table without a default row in place of one that has one.
absl::StatusOr<Table> WithDefaultRow(Table table, int64_t row);

}  // namespace tbe
