// Keeps Engine::Update apart from those who read the same rows through a Model. Not for users.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <vector>

#include "absl/types/span.h"
#include "tbe/model.h"

namespace tbe {

struct WriteLock {
  std::shared_mutex mutex;
  std::atomic<int> engines = 0;  // that serve the rows. It rises only under `mutex`

  // These two let an engine see that a Model no longer has the rows that it was made with. They
  // change only under `mutex`.
  std::atomic<int64_t> updates = 0;
  std::map<uint64_t, int64_t> latest_update;  // by the id of the store that made it
};

// Locks all of several tables. `Lock` is std::shared_lock or std::unique_lock.
template <template <typename> typename Lock>
class TableLocks {
 public:
  explicit TableLocks(absl::Span<const Table> tables) {
    std::set<WriteLock*> ordered;  // by address, so that no two callers wait for each other
    for (const Table& table : tables) {
      if (table.internal.write_lock != nullptr) ordered.insert(table.internal.write_lock.get());
    }
    for (WriteLock* lock : ordered) locks_.emplace_back(lock->mutex);
  }

 private:
  std::vector<Lock<std::shared_mutex>> locks_;
};

// While it lives no update changes the tables, so a copy of them has no half of a batch.
using ReadLocks = TableLocks<std::shared_lock>;

}  // namespace tbe
