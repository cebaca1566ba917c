// An UpdateLog keeps copies of the updates that arrive while a swap loads, so that the swap can
// apply them to its new tables. Otherwise the switch would undo them.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/model.h"
#include "tbe/update.h"

namespace tbe {

// Any number of threads may use it at once.
class UpdateLog {
  struct Copy;
  struct Open;

 public:
  // A Recording collects the updates that are added while it lives. Each swap has one from its
  // start.
  class Recording {
   public:
    explicit Recording(UpdateLog& log);
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();

    // Whether every recording that began before this one has ended. Swaps take turns by this.
    bool is_oldest() const;

    // Says which model the changes are for. From then on the recording skips the tables that it
    // lacks, and keeps floats quantized to its formats, which takes far less memory.
    void SetTarget(const Model& model);

    // Returns the changes so far, in their order. They point into this recording. It fails if there
    // was no memory to copy one of them.
    absl::StatusOr<std::vector<RowChange>> Changes() const;

   private:
    friend class UpdateLog;

    void Add(const RowChange& change);

    Open& open_;

    // Open::mutex guards these three.
    std::optional<Model> target_;
    std::vector<std::unique_ptr<Copy>> copies_;
    bool is_whole_ = true;
  };

  // Adds a batch that has been applied to the recordings, if there are any. It does not throw.
  void Add(absl::Span<const RowChange> batch);

 private:
  // These are the recordings that have not ended, oldest first. A forked child starts with none,
  // because the swaps of the parent's other threads never end there.
  struct Open {
    Mutex mutex;
    std::list<Recording*> recordings ABSL_GUARDED_BY(mutex);
  };

  PerProcess<Open> open_;
};

}  // namespace tbe
