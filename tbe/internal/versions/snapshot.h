// A Snapshot is the set of tables that lookups see from one switch to the next. Updates change its
// rows in place and raise its version, but only a switch (switches.cc) makes a new Snapshot.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tbe/internal/util/fork.h"
#include "tbe/model.h"
#include "tbe/plan.h"
#include "tbe/stats.h"

namespace tbe {

// A plan numbers the tables that existed when it was made. Since then, swaps may have added tables
// whose names sort before those. These two find the plan's table number `table` in `served`, which
// is a snapshot's model. No table is ever removed, so equal counts mean equal numbers.
inline int IndexIn(const Model& served, const Plan& plan, int table) {
  const absl::Span<const Table> known = plan.model().tables();
  return known.size() == served.tables().size() ? table : *served.Find(known[table].name);
}

inline const Table& TableIn(const Model& served, const Plan& plan, int table) {
  return served.tables()[IndexIn(served, plan, table)];
}

// This maps the name under which a table is served to the name that it had in the model which it
// came from, if that was another (see table_choice.h).
using GivenNames = std::map<std::string, std::string>;

struct Snapshot : std::enable_shared_from_this<Snapshot> {
  Snapshot(Model tables, Model tables_without_rows, int64_t version)
      : model(std::move(tables)),
        shapes(std::move(tables_without_rows)),
        first_version(version),
        version(version) {
    for (const Table& table : model.tables()) row_bytes += table.layout.bytes();
  }

  const Model model;  // It has the metadata of this version too.

  // These are the same tables with only their names, dims and formats. Plans are made from them, so
  // that a plan keeps no rows alive.
  const Model shapes;

  const int64_t first_version;
  std::atomic<int64_t> version;

  // These four do not change once the snapshot has been published.
  int64_t row_bytes = 0;                    // The rows of all the tables take this much memory.
  std::vector<uint32_t> table_generations;  // This has the ServedTable::generation of each table.
  std::set<std::string> left_out;  // Models had these tables too, but no feature uses them.
  GivenNames given_names;

  // So many calls of Save are reading the tables. It rises only under TableVersions::write_mutex_.
  mutable PerProcess<std::atomic<int>> saves;

  // TableVersions::mutex_ guards the rest.

  std::vector<TableStats> table_stats;  // They lack the counts of lookups.

  // TableVersions::ServedModel keeps its result here, so that references into that stay valid as
  // long as the tables do not change.
  std::optional<Model> served;
  int64_t served_version = 0;
};

}  // namespace tbe
