#include "tbe/internal/lookup/context_pool.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "tbe/internal/lookup/worst_error.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Once a second, a lookup frees the idle contexts beyond these bounds, least recently used first.
// The count matters because each update looks at every context. A context that has been used within
// the last second is spared, or a server that takes turns with many would rebuild one for each
// lookup.
constexpr int kMaxIdleContexts = 256;
constexpr int64_t kMaxIdleBytes = int64_t{256} << 20;

// Limits are powers of two, so that slowly growing requests seldom need a new context.
int64_t RoundUpLimit(int64_t needed, int64_t most) {
  int64_t limit = 1 << 12;
  while (limit < needed) limit *= 2;
  return std::min(limit, most);
}

// Waits for the context's lookups, and returns a fault if one of them had any.
absl::Status Finish(Context& context) {
  TBE_RETURN_IF_ERROR(ContextBackend::Of(context).Wait(std::nullopt));
  return ContextBackend::Of(context).Poll(/*numbered=*/false);
}

}  // namespace

absl::Status ContextPool::LookUp(const std::shared_ptr<const EngineState>& engine,
                                 Operation operation, const Request& request, const Output& out,
                                 const LookupOptions& options) {
  return CatchExceptions([&] {
    TBE_ASSIGN_OR_RETURN(const CheckedLookup lookup,
                         CheckLookup(engine->plan, kLargestContext, operation, request, out));
    const bool is_on_gpu = options.stream && engine->backend->gpu();
    Use use = is_on_gpu && !options.wait ? Use::kQueued : Use::kWaiting;
    uint64_t key = use == Use::kQueued ? reinterpret_cast<uintptr_t>(*options.stream) : 0;
    if (is_on_gpu) {
      TBE_ASSIGN_OR_RETURN(const bool capturing, engine->backend->IsCapturing(*options.stream));
      if (capturing && options.version != nullptr) {
        return InvalidArgument("a captured lookup has no one version: each replay has its own");
      }
      if (capturing && options.request_on_host) {
        return absl::FailedPreconditionError(
            "a request in host memory cannot be captured in a graph: the CPU copies it");
      }
      if (capturing) std::tie(use, key) = std::pair(Use::kCaptured, options.graph);
    }
    TBE_ASSIGN_OR_RETURN(
        const std::shared_ptr<Entry> entry,
        Borrow(engine, use, key, {lookup.shape.ids, lookup.shape.bags, options.bad_ids}));
    const absl::Cleanup give_back = [&] { entry->is_lent.store(false, std::memory_order_release); };
    ContextBackend& backend = ContextBackend::Of(*entry->context);
    absl::Status status = backend.Start(lookup, options.stream, options.request_on_host);
    if (is_on_gpu && use == Use::kWaiting) status.Update(Finish(*entry->context));
    if (options.version != nullptr) *options.version = entry->context->version();
    return status;
  });
}

absl::StatusOr<std::shared_ptr<ContextPool::Entry>> ContextPool::Borrow(
    const std::shared_ptr<const EngineState>& engine, Use use, uint64_t key, ContextOptions needs) {
  const std::time_t now = std::time(nullptr);  // This is the cheapest clock, and exact enough.
  if (trimmed_at_.load(std::memory_order_relaxed) != now && trimmed_at_.exchange(now) != now)
    Trim(now);
  ContextOptions grown = needs;  // A new context also takes all that the ones too small would.
  {
    const MutexLock lock(mutex_);
    for (auto at = entries_.begin(); at != entries_.end(); ++at) {
      Entry& entry = **at;
      if (entry.engine != engine.get() || entry.use != use || !entry.is_idle()) continue;
      const ContextOptions& has = ContextBackend::Of(*entry.context).options;
      if (has.bad_ids != needs.bad_ids || (use == Use::kQueued && entry.key != key)) continue;
      if (has.max_ids >= needs.max_ids && has.max_bags >= needs.max_bags) {
        entry.is_lent.store(true, std::memory_order_relaxed);
        entry.key = key;
        entry.used_at = now;
        entry.borrower = {};
        entries_.splice(entries_.begin(), entries_, at);
        return *at;
      }
      grown.max_ids = std::max(grown.max_ids, has.max_ids);
      grown.max_bags = std::max(grown.max_bags, has.max_bags);
    }
  }
  grown.max_ids = RoundUpLimit(grown.max_ids, kMaxIds);
  grown.max_bags = RoundUpLimit(grown.max_bags, kMaxBags);
  TBE_ASSIGN_OR_RETURN(auto context, ContextBackend::NewContext(engine, grown));
  std::shared_ptr<Entry> entry(new Entry{std::move(context), use, engine.get(), key, now, {}});
  const MutexLock lock(mutex_);
  entries_.push_front(entry);
  return entry;
}

void ContextPool::Trim(std::time_t now) {
  int idle = 0;
  int64_t idle_bytes = 0;
  FreeIf([&](const Entry& entry) {
    if (!entry.is_idle()) return false;
    idle_bytes += entry.context->scratch_bytes();
    return (++idle > kMaxIdleContexts || idle_bytes > kMaxIdleBytes) &&
           std::abs(now - entry.used_at) > 1;
  });
}

// Without memory for the list, the contexts stay until a later call frees them.
void ContextPool::FreeIf(absl::FunctionRef<bool(Entry&)> pick) {
  CatchExceptions([&] {
    Entries picked;  // They are destroyed last, with no lock held.
    {
      const MutexLock lock(mutex_);
      for (const std::shared_ptr<Entry>& entry : entries_) {
        if (!entry->is_lent && pick(*entry)) picked.push_back(entry);
      }
      for (const std::shared_ptr<Entry>& entry : picked) {
        entry->is_lent = true;
        entry->borrower = {};
      }
    }
    for (const std::shared_ptr<Entry>& entry : picked) {
      const LongMutexLock collecting(faults_mutex_);
      const absl::Status fault = Finish(*entry->context);
      if (!fault.ok())
        Log(log_, absl::StrCat("a fault was not collected by Wait: ", fault.message()));
      const MutexLock lock(mutex_);
      Remains& remains = remains_[entry->engine];
      remains.bad_ids += entry->context->bad_id_count();
      KeepWorse(remains.fault, fault).IgnoreError();
      entries_.remove(entry);
    }
    return absl::OkStatus();
  }).IgnoreError();
}

void ContextPool::RemoveEngine(const EngineState& engine) {
  {
    const MutexLock lock(mutex_);
    for (const std::shared_ptr<Entry>& entry : entries_) {
      if (entry->engine == &engine) entry->engine = nullptr;
    }
    if (const auto own = remains_.extract(&engine)) {
      remains_[nullptr].bad_ids += own.mapped().bad_ids;
      KeepWorse(remains_[nullptr].fault, own.mapped().fault).IgnoreError();
    }
  }
  FreeIf([](const Entry& entry) { return entry.engine == nullptr && entry.is_idle(); });
}

absl::Status ContextPool::Wait(const EngineState* scope) {
  Entries unwaited;
  const LongMutexLock collecting(faults_mutex_);
  absl::Status worst;
  {
    const MutexLock lock(mutex_);
    for (auto at = entries_.rbegin(); at != entries_.rend(); ++at) {
      if ((*at)->use != Use::kWaiting && (*at)->IsIn(scope)) unwaited.push_back(*at);
    }
    for (auto& [engine, remains] : remains_) {
      if (scope != nullptr && engine != scope) continue;
      KeepWorse(worst, std::exchange(remains.fault, {})).IgnoreError();  // FreeIf has logged it.
    }
  }
  for (const std::shared_ptr<Entry>& entry : unwaited) {
    KeepWorseAndLogOther(worst, Finish(*entry->context), log_);
  }
  return worst;
}

int64_t ContextPool::bad_id_count(const EngineState* scope) {
  const MutexLock lock(mutex_);
  int64_t count = 0;
  for (const auto& [engine, remains] : remains_) {
    if (scope == nullptr || engine == scope) count += remains.bad_ids;
  }
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->IsIn(scope)) count += entry->context->bad_id_count();
  }
  return count;
}

// It borrows all the contexts at once or none, so that two replays cannot wait for each other.
absl::StatusOr<Replay> ContextPool::BeginReplay(const EngineState& engine, const EngineState* scope,
                                                uint64_t graph, Stream stream) {
  const auto give_back = [](const Entries* lent) {
    for (const std::shared_ptr<Entry>& entry : *lent) entry->is_lent = false;
    delete lent;
  };
  const std::shared_ptr<Entries> lease(new Entries, give_back);
  bool is_nested = false;
  Await([&] {
    Entries wanted;
    const MutexLock lock(mutex_);
    bool is_free = true;
    for (const std::shared_ptr<Entry>& entry : entries_) {
      if (!entry->context->in_graph() || !entry->IsIn(scope) || (graph != 0 && entry->key != graph))
        continue;
      wanted.push_back(entry);
      if (!entry->is_lent) continue;
      is_free = false;
      is_nested |= entry->borrower == std::this_thread::get_id();
    }
    if (!is_free) return is_nested;
    for (const std::shared_ptr<Entry>& entry : wanted) {
      entry->is_lent = true;
      entry->borrower = std::this_thread::get_id();
    }
    lease->swap(wanted);
    return true;
  });
  if (is_nested) return absl::FailedPreconditionError("this thread has a replay of the graph open");

  std::vector<Context*> contexts;
  for (const std::shared_ptr<Entry>& entry : *lease) contexts.push_back(entry->context.get());
  absl::StatusOr<Replay> replay =
      contexts.empty() ? Replay(stream) : Replay::Begin(contexts, stream);
  TBE_RETURN_IF_ERROR(replay.status());
  if (contexts.empty()) replay->version_ = engine.versions->current(*engine.branch)->version;
  replay->lease_ = lease;
  return replay;
}

}  // namespace tbe
