// A Reader is the one handle through which a context reads its engine's tables. It keeps each
// lookup on one whole version while swaps and updates go on, and it holds the context's counters.
//
// THE PROTOCOL
//
// Lookups are far more frequent than swaps, commits, rollbacks and updates, which are together
// called writers. So a lookup takes no lock and no reference. Each Reader has an activity word in a
// cache line of its own, which says whether its context is idle, in a lookup, or between
// BeginReplay and EndReplay. Only the context's thread writes that word, and writers poll the words
// of all the readers.
//
// A lookup does four things, in Read:
//   1. It stores "in a lookup" in its word.
//   2. It loads the phase of the ReaderGate. If an update wants one of its tables, it goes back to
//      idle, waits until the gate opens, and starts again.
//   3. It loads its Branch's pointer to the current Snapshot, and reads the tables through that.
//   4. It stores "idle".
//
// A switch, which ends each swap, commit and rollback, builds a new Snapshot beside the old one and
// stores the new pointer. It then loads each reader's word, waits for those that were in a lookup
// to leave it, and frees the old Snapshot.
//
// An update first works out all its writes. It then stores a closed phase in the gate, loads the
// words of the readers of its tables, and waits until they are idle. It writes, raises the version,
// and opens the gate.
//
// WHY IT IS SAFE
//
// Each side stores its own variable and then loads the other side's, and all four accesses are
// sequentially consistent. So at least one side sees the other's store. Either the writer sees the
// lookup and waits for it, or the lookup sees the new pointer or the closed gate. Step 4 is a
// release, so a writer that has seen it comes after all the reads of that lookup. The word also
// holds a count of its changes, so a writer can tell one lookup from the next and never waits for
// more than the one that it saw. A reader that joins after a writer has listed the readers finds
// the new pointer or the closed gate, because the list has a mutex.
//
// On a GPU, a lookup has only queued its kernels when it reaches step 4. So each of those waits has
// a second half, in which the writer orders its work after the reader's latest CUDA event
// (cuda/tables/gpu_tables.h). A CUDA graph is replayed with no call of the library at all, so its
// kernels pass a gate in GPU memory instead (cuda/kernels/graph_gate.cuh).
//
// STAGED AND PREVIOUS TABLES
//
// Staging adds no lock and no step to that. A StagedVersion's readers are in the same list, pass
// the same gate, and differ only in the Branch whose pointer they load. The tables that are kept
// for a rollback have no readers at all. Four facts make this safe:
//
// - One writer runs at a time, on whichever branch. So each update comes wholly before a commit or
//   a rollback, or wholly after it.
// - An update names its tables to the gate, which then holds off their readers on both branches.
//   Behind that one closed gate it writes the served, the staged and the previous tables. So a
//   staged lookup sees all of a batch or none, even if it also reads tables that are served.
// - Every update either reaches a Standby or is counted as missed before it returns, and a commit
//   or a rollback looks at that count. Updates that come before the Standby exists are in the
//   UpdateLog, which is applied under the same hold of write_mutex_ that installs the Standby. So
//   no update falls between the two, and none is applied twice.
// - A switch replaces the staged snapshot whenever it replaces the served one, and stores a null
//   pointer when the staged version ends. It waits for the staged readers as for the others. So no
//   branch points to tables that have been freed. A CUDA graph could not be stopped by a null
//   pointer, which is why a staged reader may not capture one.
//
// THE ORDER OF THE LOCKS
//
// A thread takes these only in this order. Read takes none of them, except to wait at the gate.
//   1. The turn of a swap or a staging, which it gets when its UpdateLog::Recording is the oldest.
//   2. TableVersions::write_mutex_, which admits one writer at a time.
//   3. The WriteLock of each table, by address. They keep out those who read through a Model.
//   4. A ForkGuard, and the closed gate.
//   5. The mutex of a GraphTables or of the RowCache, on a GPU.
//   6. ReaderGate::readers_mutex_, and then TableVersions::mutex_. Nobody waits while holding one.
// TableVersions::counts_mutex_ comes only before those of step 6. The mutexes of the UpdateLog and
// of the ContextPool come before none of these. An update that finds updates paused waits with no
// lock held, so a pause holds up neither a swap nor another pause.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/internal/util/fork.h"
#include "tbe/internal/versions/branch.h"
#include "tbe/plan.h"

namespace tbe {

class TableVersions;

// What writers need to know of a GPU context's queued work. Only the GPU engine defines it.
struct GpuReaderState;

// A Counter has one thread that adds to it, and so needs no locked instruction. Any thread reads
// it.
class Counter {
 public:
  void Add(int64_t count) { value_.store(value() + count, std::memory_order_relaxed); }
  int64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

// One thread at a time may call its methods. A writer that has listed the readers shares ownership
// of them, so a Reader may live on for a moment after its context has left.
class alignas(64) Reader : public std::enable_shared_from_this<Reader> {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const Snapshot&)>;

  struct FeatureCounts {
    int table = 0;  // This is the plan's number of the feature's table.
    Counter ids;
    Counter fetched_rows;
    std::atomic<int64_t> bad_ids = 0;  // All the workers of a lookup add to these two.
    std::atomic<int64_t> missing_keys = 0;
  };

  // TableVersions::Join makes a Reader. The first three arguments live until Leave. `gpu` is null
  // on the CPU.
  Reader(TableVersions& versions, Branch& branch, const Plan& plan,
         std::shared_ptr<GpuReaderState> gpu);

  // The context calls this last, when all its work has ended. The engine keeps its counts.
  void Leave();

  // Calls `lookup` with the current snapshot, which does not change until `lookup` returns. If
  // the branch has ended, it returns the reason instead.
  //
  // DataLoss from a remote table can mean that its version has been replaced and deleted. Read then
  // has the engine move to the served version, and calls `lookup` again, within the deadline.
  absl::Status Read(Visitor lookup);

  // A context keeps the addresses of the tables in a form of its own, which `bind` writes. Inside
  // Read, this calls `bind` if a swap has come since `bind` last succeeded.
  absl::Status BindIfSwapped(const Snapshot& snapshot, absl::FunctionRef<absl::Status()> bind);

  // BeginReplay calls `prepare` as Read would. On a GPU, updates then wait until EndReplay.
  absl::Status BeginReplay(Visitor prepare);
  void EndReplay();
  bool in_replay() const { return in_replay_; }

  // Returns the current snapshot if a swap has replaced `held`, and otherwise null.
  std::shared_ptr<const Snapshot> SuccessorOf(const Snapshot& held) const;

  // This is the version that the latest Read saw.
  int64_t version() const { return version_; }

  // Any thread may use the rest until the reader has left.

  const std::string& NameOf(const FeatureCounts& feature) const {
    return plan_.model().tables()[feature.table].name;
  }

  Branch& branch;
  Counter requests;
  std::vector<FeatureCounts> features;
  const std::shared_ptr<GpuReaderState> gpu;

 private:
  friend class ReaderGate;

  const Plan& plan_;

  // These are the gate's marks of all the tables that its lookups read. The gate sets them.
  std::vector<const std::atomic<bool>*> marks_;

  enum Activity : uint8_t { kIdle, kLookup, kReplay };

  // The word has the activity in its lowest 2 bits, the depth of forks in the next 8, and the count
  // of its changes above those.
  void Set(Activity activity, std::memory_order order = std::memory_order_release) {
    word_.store(++changes_ << 10 | (fork_depth & 0xFF) << 2 | activity, order);
  }

  // A lookup that another thread had under way at a fork never ends in the child, so it is idle.
  static Activity ActivityOf(uint64_t word) {
    return (word >> 2 & 0xFF) == (fork_depth & 0xFF) ? static_cast<Activity>(word & 3) : kIdle;
  }

  absl::Status ReadOnce(Visitor lookup);

  TableVersions& versions_;
  std::atomic<uint64_t> word_ = 0;
  uint64_t changes_ = 0;
  int64_t version_;
  int64_t bound_ = 0;  // This is the first version of the snapshot that was last bound.
  bool in_replay_ = false;
};

using Readers = std::vector<std::shared_ptr<Reader>>;

}  // namespace tbe
