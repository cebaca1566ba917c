// Diff tells what has changed between two models, such as the one that is served and the one that
// is to replace it. It compares what each id reads, and not the stored bytes. So a key that has
// only moved to another row counts as unchanged, and tables of different formats can be compared.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/inspect.h"
#include "tbe/layout.h"

namespace tbe {

struct DiffOptions {
  // If this is not empty, only the tables that have these names in either model are compared.
  std::vector<std::string> tables = {};

  // Each list of ids in a TableDiff has at most this many. The counts are exact all the same.
  int64_t max_ids = 10;

  // This many threads compare the rows. 0 means one for each usable core (tbe/executor.h).
  int threads = 0;

  // If this is set, it is called on the caller's thread. It is told how many bytes of the first
  // model's rows have been compared, and how many there are in all. It must not update either
  // model, because that update would wait for ever.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;
};

// A ChangedId is an id that reads other values than before.
struct ChangedId {
  int64_t id = 0;

  // This is the greatest absolute difference between an old value of its row and the new one. It is
  // infinite if a value has changed to or from a NaN or an infinity, or if the dim has changed.
  double change = 0;
};

// A TableDiff compares the old and the new version of one table. An id belongs to a table if it has
// a row of its own there: it is a row number, an id that the array remap has not pruned, or a key.
struct TableDiff {
  // These are the table's names in the old and in the new model. They differ only for a TorchRec
  // table that has its key as its name in one model, and a shorter name in the other. Such tables
  // are paired here as a swap pairs them. A table that only one model has gets its name in both.
  std::string name;
  std::string new_name;

  // These describe the table in each model, and their pointers are null. One of them is empty if
  // that model lacks the table, and all the table's ids then count as added or as removed.
  std::optional<TableLayout> before = std::nullopt;
  std::optional<TableLayout> after = std::nullopt;

  // These count the ids that both tables have, those that only the new table has, and those that
  // only the old one has.
  int64_t common = 0;
  int64_t added = 0;
  int64_t removed = 0;

  // This many of the common ids read other values. Zeros of either sign count as equal, and so do
  // all NaNs. If the tables differ in dim, every common id counts.
  int64_t changed = 0;

  // This many of the changed and added ids read a NaN or an infinity in the new table.
  int64_t not_finite = 0;

  // These two give the size of the change in the common ids' rows. The first is the norm of the
  // differences divided by the norm of the old values. It leaves out each value that is not finite
  // in both tables, and is infinite if only zeros have changed. The second is the greatest
  // ChangedId::change. Both are 0 if no id has changed, and infinite if the dim has changed.
  double relative_change = 0;
  double max_change = 0;

  // This is true if both tables exist, and only one has a default row or their default rows have
  // different values.
  bool default_row_changed = false;

  // These list the ids that changed most, with the greatest change first, and the lowest of the
  // added and of the removed ids, in ascending order.
  std::vector<ChangedId> changed_ids = {};
  std::vector<int64_t> added_ids = {};
  std::vector<int64_t> removed_ids = {};

  // Returns whether both tables exist, have one dim, and give the same values for every id. That
  // includes the ids without a row, so the same ids must be bad in both.
  bool same() const;
};

// A ModelDiff compares two models. Their metadata is left out, because it changes no lookup.
struct ModelDiff {
  // This has an entry for each table of either model, in byte order of TableDiff::name.
  std::vector<TableDiff> tables;

  bool features_changed = false;  // The models store different features (Model::features).

  // Returns whether the stored features and all the compared tables are the same.
  bool same() const;
};

// Compares two models, each of which may be in a file, in memory, on a GPU or in a cluster. The
// result does not depend on the count of threads. Any number of calls may run at once, and they can
// be cancelled (tbe/cancel.h). Updates of either model wait until the call returns.
//
// It reads the rows in batches, and needs about 50 MiB beyond the remaps and the lists of ids. The
// exception is a table in a file or on a GPU whose ids reach its rows in scattered order, as a
// keyed table's do. Its rows are held in host memory while it is compared, and if they do not fit,
// the result is ResourceExhausted. A model that is mapped (LoadOptions::map) needs no such copy.
//
// A name in `options.tables` that neither model has is InvalidArgument, and so is a negative
// `max_ids`.
absl::StatusOr<ModelDiff> Diff(const Inspector& before, const Inspector& after,
                               const DiffOptions& options = {});

}  // namespace tbe
