// A ContextPool has the contexts with which Engine::Pooled and Engine::Sequence make their lookups.
// It lends each call one that is large enough and that no other call is using, and makes a new one
// if there is none. An engine and those that WithFeatures makes from it share one pool, so that the
// memory of all their idle contexts has one bound.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <list>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tbe/internal/lookup/backend.h"
#include "tbe/internal/util/mutex.h"

namespace tbe {

// Any number of threads may use it at once. See Engine for the contracts. A `scope` is the engine
// whose lookups a call concerns, or null for all of them.
class ContextPool {
 public:
  explicit ContextPool(LogSink log) : log_(std::move(log)) {}

  // These three do not throw.
  absl::Status LookUp(const std::shared_ptr<const EngineState>& engine, Operation operation,
                      const Request& request, const Output& out, const LookupOptions& options);
  int64_t bad_id_count(const EngineState* scope);

  // Frees the contexts of an engine that is being destroyed, except those that graphs may use.
  void RemoveEngine(const EngineState& engine);

  absl::Status Wait(const EngineState* scope);
  absl::StatusOr<Replay> BeginReplay(const EngineState& engine, const EngineState* scope,
                                     uint64_t graph, Stream stream);

 private:
  // A context keeps to one use, because each has its own way of collecting faults.
  enum class Use : uint8_t {
    kWaiting,   // Each lookup has finished, and has returned its fault, when the call returns.
    kQueued,    // The lookups are queued on one stream. Streams that shared it would take turns.
    kCaptured,  // One lookup is in a graph, which may be replayed beside any other lookup.
  };

  struct Entry {
    bool IsIn(const EngineState* scope) const { return scope == nullptr || engine == scope; }
    bool is_idle() const { return !is_lent && !context->in_graph(); }

    std::unique_ptr<Context> context;
    Use use;

    // The pool's `mutex_` guards these four.
    const EngineState* engine;  // It becomes null when that engine is destroyed.
    uint64_t key;               // This is the stream, or the number of the graph.
    std::time_t used_at;
    std::thread::id borrower;  // This thread has the context in a replay.

    std::atomic<bool> is_lent = true;  // It is set under `mutex_`, and cleared with no lock.
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;

  // This is what is left of the contexts that have been freed.
  struct Remains {
    int64_t bad_ids = 0;
    absl::Status fault;
  };

  absl::StatusOr<std::shared_ptr<Entry>> Borrow(const std::shared_ptr<const EngineState>& engine,
                                                Use use, uint64_t key, ContextOptions needs);

  void Trim(std::time_t now);

  // Frees the contexts that are not lent and that `pick` chooses. It calls `pick` under `mutex_`.
  void FreeIf(absl::FunctionRef<bool(Entry&)> pick);

  const LogSink log_;
  std::atomic<std::time_t> trimmed_at_ = 0;

  // Wait and FreeIf hold this, so that Wait cannot miss the fault of a context that is being freed.
  LongMutex faults_mutex_;

  Mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);  // The last used is first.
  std::map<const EngineState*, Remains> remains_ ABSL_GUARDED_BY(mutex_) = {{nullptr, {}}};
};

}  // namespace tbe
