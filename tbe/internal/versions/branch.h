// This file has the state with which a TableVersions holds more than one version of its tables. A
// Branch is what lookups read, and a Standby is a set of tables that waits to be served.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "tbe/internal/versions/served_table.h"
#include "tbe/internal/versions/snapshot.h"
#include "tbe/internal/versions/updated_ids.h"

namespace tbe {

// These are the counts of lookups, with those of each table under its name.
struct Counts {
  int64_t requests = 0;
  std::map<std::string, TableCounts> tables;
};

// A Branch is a succession of snapshots. An engine has one for the tables that it serves, and each
// StagedVersion has one of its own. A context reads the same branch all its life.
struct Branch {
  explicit Branch(bool is_staged) : is_staged(is_staged) {}

  // Returns FailedPrecondition with the reason if the branch has ended, and otherwise OK.
  absl::Status status() const {
    const char* reason = why_ended;
    return reason == nullptr ? absl::OkStatus() : absl::FailedPreconditionError(reason);
  }

  const bool is_staged;

  // Lookups read `current` through this. It is null once a staged branch has ended, and `why_ended`
  // is set before that.
  std::atomic<Snapshot*> published = nullptr;
  std::atomic<const char*> why_ended = nullptr;

  // TableVersions::mutex_ guards these three. The snapshot of a branch that has ended has no rows.
  std::shared_ptr<Snapshot> current;
  int64_t swaps = 0;
  int64_t updates = 0;

  // These are the counts of the readers that have left. TableVersions::counts_mutex_ guards them.
  Counts past_counts;
};

using ServedTables = std::map<std::string, std::shared_ptr<ServedTable>>;

// A Standby holds tables that are ready to replace the served ones of the same names, or to be
// added to them. It is what a swap has loaded, what is staged, or what is kept for a rollback.
struct Standby {
  ServedTables tables;
  std::optional<Metadata> metadata;  // Without this, a switch keeps the metadata that is served.
  std::set<std::string> left_out;    // This becomes Snapshot::left_out.
  GivenNames given_names;            // This is added to Snapshot::given_names.
  bool is_in_byte_order = true;      // This tells whether its model's given order was byte order.

  std::shared_ptr<Branch> branch;  // Only staged tables have one.
  int64_t last_version = 0;        // If the tables are kept, this version was the last with them.

  // Only staged tables keep this up. TableVersions::write_mutex_ guards it. It is empty after
  // memory has run out for it.
  std::optional<UpdatedIds> updated_ids = UpdatedIds();

  // The tables could not take this many updates, and this is why they could not take the first. An
  // update holds both TableVersions::write_mutex_ and mutex_ when it changes these.
  int64_t missed_updates = 0;
  absl::Status first_miss;
};

}  // namespace tbe
