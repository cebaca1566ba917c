// A ReaderGate has the list of an engine's readers, and keeps their lookups apart from its writers.
// reader.h explains the protocol, and why it is safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/internal/versions/reader.h"

namespace tbe {

class ReaderGate {
 public:
  ReaderGate() { waiters_.Get(); }

  // ---- Any thread may call these.

  void Add(std::shared_ptr<Reader> reader, const Plan& plan);
  void Remove(const Reader& reader);

  // Returns the readers, and calls `then` before any other can be added. If there is no memory for
  // the list, it throws and does not call `then`.
  Readers List(absl::FunctionRef<void()> then = [] {}) const;

  // ---- A reader calls these for itself.

  // Begins a lookup, as soon as no update wants the reader's tables.
  void Enter(Reader& reader) {
    reader.Set(Reader::kLookup, std::memory_order_seq_cst);
    if (phase_ != Phase::kOpen) EnterLater(reader);
  }

  // Turns the lookup into a replay, which lasts until the reader sets itself idle.
  static void ContinueAsReplay(Reader& reader);

  // ---- One writer at a time may call these.

  // Returns when the lookups that `readers` have under way have ended. It waits for no replay.
  static void AwaitLookups(const Readers& readers);

  // Calls `write` while all the readers of the tables with these names are idle, on every branch,
  // and hands it those readers. If a replay does not end within five seconds, it fails and does not
  // call `write`.
  absl::Status Exclusively(absl::Span<const std::string> tables,
                           absl::FunctionRef<absl::Status(const Readers&)> write);

 private:
  // While the gate is closing, only a thread that has a replay open may enter. The update is
  // waiting for that replay, so the two would otherwise wait for each other.
  enum class Phase : uint8_t { kOpen, kClosing, kWriting };

  // This is one particular lookup or replay of a reader.
  struct Busy {
    bool has_ended() const {
      const std::shared_ptr<const Reader> alive = reader.lock();
      return alive == nullptr || alive->word_ != word;
    }

    std::weak_ptr<const Reader> reader;
    uint64_t word = 0;
  };

  // These are the lookups that wait for the gate to open.
  struct Waiters {
    std::atomic<int> count = 0;
    std::mutex mutex;  // A change of phase that may let one in holds it.
    std::condition_variable phase_changed;
  };

  void EnterLater(Reader& reader);
  void SetPhase(Phase phase);
  static bool IsWanted(const Reader& reader);
  static std::optional<Busy> FirstBusy(const Readers& readers);
  std::optional<Busy> Close(Readers& wanted);

  // This is the outermost replay that the thread has begun. No write's safety rests on it.
  static thread_local Busy own_replay_;

  alignas(64) std::atomic<Phase> phase_ = Phase::kOpen;
  PerProcess<Waiters> waiters_;

  alignas(64) mutable Mutex readers_mutex_;
  Readers readers_ ABSL_GUARDED_BY(readers_mutex_);

  // An update sets the marks of its tables before it closes the gate. Each mark is made when its
  // name is first used, and never moves, so a reader can keep pointers to those of its own tables.
  std::map<std::string, std::atomic<bool>> wanted_ ABSL_GUARDED_BY(readers_mutex_);

  // The gate stays closed this long for one slow reader, and then lets the others go on meanwhile.
  std::chrono::microseconds patience_{0};
};

}  // namespace tbe
