// A WriteLock belongs to rows that the library has allocated, and so may update. An engine can
// serve a Model's rows in place, so the lock keeps its updates apart from those who read the same
// rows through that Model, as Model::Save does. Lookups do not take it.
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
#include "tbe/internal/util/fork.h"
#include "tbe/model.h"

namespace tbe {

struct WriteLock {
  PerProcess<std::shared_mutex> mutex;
  std::atomic<int> engines = 0;  // So many serve the rows. It rises only under `mutex`.

  // These two let an engine see that a Model no longer has the rows that it was made with. They
  // change only under `mutex`.
  std::atomic<int64_t> updates = 0;
  std::map<uint64_t, int64_t> latest_update;  // Its key is the id of a TableVersions.
};

// TableLocks holds the write locks of several tables. `Lock` is std::shared_lock or
// std::unique_lock.
template <template <typename> typename Lock>
class TableLocks {
 public:
  explicit TableLocks(absl::Span<const Table> tables) {
    std::set<WriteLock*> ordered;  // The order by address prevents deadlocks.
    for (const Table& table : tables) {
      if (table.internal.write_lock != nullptr) ordered.insert(table.internal.write_lock.get());
    }
    for (WriteLock* lock : ordered) locks_.emplace_back(lock->mutex.Get());
  }

 private:
  std::vector<Lock<std::shared_mutex>> locks_;
};

// While a ReadLocks lives, no update changes its tables, so a copy of them has no half of a batch.
using ReadLocks = TableLocks<std::shared_lock>;

}  // namespace tbe
