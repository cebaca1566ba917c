// An Engine serves lookups in a model's tables on one device, which is the CPU or a GPU. It can
// also replace or change those tables while it serves. CreateEngine (tbe/device/select.h) makes
// one, and tbe/tbe.h introduces the words that this file uses.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/context.h"
#include "tbe/memory.h"
#include "tbe/plan.h"
#include "tbe/request.h"
#include "tbe/stats.h"
#include "tbe/ticket.h"
#include "tbe/update.h"

namespace tbe {

// A LogSink takes one line of the library's log, without a newline. It may be called from any
// thread, including the library's own, so it must be thread-safe.
using LogSink = std::function<void(absl::string_view line)>;

// By default an engine holds all its tables in memory. These options leave some in the model file,
// for models that are too large. Each lookup in such a disk table reads the rows that it needs. The
// engine logs how it reads them, which is with io_uring and O_DIRECT where the system allows those.
//
// A disk table must come from a model that was loaded with LoadOptions::stream, and so must each
// table that is swapped in for it. It takes no updates. The engine keeps the file open, so it is
// safe to rename another file over it, as Model::Save does. If the file is cut short or overwritten
// in place, the lookups that read it fail with DataLoss until a swap.
struct DiskOptions {
  // The tables of these names stay on disk.
  std::vector<std::string> tables = {};

  // With a budget, the engine also leaves on disk the largest of the tables that it would hold in
  // host memory, until the rest, all their remaps and the cache fit in this many bytes. It logs
  // that choice, and later swaps keep to it. The budget does not cover scratch memory, or the
  // second copy of a table that exists during a swap, while it is staged, or while it is kept.
  std::optional<int64_t> host_budget_bytes = std::nullopt;

  // This much host memory caches the most used rows of all the disk tables and their versions. 0
  // means no cache. The default is 256 MiB, or a quarter of the budget if that is less.
  std::optional<int64_t> cache_bytes = std::nullopt;

  // A lookup fails with DeadlineExceeded if it has not got its rows from the disk within this time.
  std::chrono::milliseconds deadline = std::chrono::seconds(3);
};

// These are the options that engines have on every device.
struct EngineOptions {
  // These are the features of each request, in order. The engine holds only the tables that they
  // read. With none, it holds all the tables, and has the model's stored features (Model::features)
  // or else one for each table that sums.
  std::vector<Feature> features = {};

  // With no sink, the log goes to standard error.
  LogSink log = nullptr;

  // This maps the name of a keyed table (tbe/remap.h) to the most keys that it may hold. The engine
  // makes that much room, so that updates can insert keys, and refuses a version that has more. It
  // copies such a table if it lacks that room, or if its rows are borrowed or mapped. Other tables
  // get no extra room.
  std::map<std::string, int64_t> capacities = {};

  DiskOptions disk = {};
};

// These are the options of one call of Engine::Pooled or Engine::Sequence.
struct LookupOptions {
  BadIds bad_ids = BadIds::kError;

  // If this is not null, it receives the version of the tables that the lookup saw.
  int64_t* version = nullptr;

  // Without a stream, the buffers are in host memory. With one, they are in the memory of the
  // engine's GPU or in pinned memory, and the lookup runs on that stream. The CPU engine ignores
  // it.
  std::optional<Stream> stream = std::nullopt;

  // Set this to false to only queue a lookup that has a stream. Engine::Wait then returns the
  // faults in its ids and offsets. A lookup on a stream that is capturing a CUDA graph never waits.
  bool wait = true;

  // This is a number of your choice for the CUDA graph that the stream is capturing, by which
  // Engine::BeginReplay can single that graph out. 0 means no number.
  uint64_t graph = 0;

  // Set this with a stream if the request is in host memory, and only the output is on the GPU. The
  // call copies the request, so you may reuse its buffers on return even without `wait`. Such a
  // lookup cannot be captured in a CUDA graph.
  bool request_on_host = false;
};

// These are the options of Engine::Swap and Engine::Stage.
struct SwapOptions {
  // If this is set, only the tables with these names are taken from the model, which must have them
  // all. Naming a table that the engine does not hold confirms that it is to be added.
  std::optional<std::vector<std::string>> tables = std::nullopt;
};

// These are the options of StagedVersion::Commit.
struct CommitOptions {
  // If this is set, the engine keeps the tables that the commit replaces, for Engine::Rollback.
  bool keep_previous = false;

  // If this is set, the commit goes ahead even if the staged tables have missed updates.
  bool force = false;
};

// These are the options of Engine::Rollback.
struct RollbackOptions {
  // If this is set, the rollback goes ahead even if the previous tables have missed updates.
  bool force = false;
};

// An engine's updates wait for as long as an UpdatePause, or a copy of it, exists. Call reset() to
// end it early. Any thread may end it.
using UpdatePause = std::shared_ptr<void>;

struct EngineState;
class ContextPool;
class StagedVersion;

// Any number of threads may call any of its methods at once. No method throws or aborts.
//
// The tables have a version, which starts at 1. Each swap, commit, rollback and update adds 1.
// Every lookup sees one whole version, and one that begins after such a call has returned sees its
// result. If the call fails, the old version goes on serving.
//
// A forked child may go on using a CPU engine, even if other threads were calling it at the fork.
// The child has its own copy of the tables, and starts its own threads.
class Engine {
 public:
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Waits for the lookups that Pooled and Sequence have queued. Contexts may outlive their engine.
  virtual ~Engine();

  // ---- Lookups

  // Pooled writes one row for each sample, which holds the result of each feature's bag in
  // turn. If the request's `expand` is false, it writes a matrix for each feature instead. Sequence
  // writes one row for each id. Plan has the shapes of these outputs (tbe/plan.h).
  //
  // By default the buffers are in host memory on either device, and the lookup has finished when
  // the call returns. The caller owns the buffers. The engine keeps the scratch memory of its
  // recent lookups and of destroyed CUDA graphs, to use it again. A GPU engine also keeps the
  // staging buffers that carry requests to the GPU and outputs back.
  //
  // A bad id is OutOfRange. It then acts as kPrunedId, and the rest of the output is right. Bad
  // offsets or lengths are InvalidArgument, and fill the output with NaN. Wrong sizes and pointers
  // are InvalidArgument too, and leave the output as it was.
  absl::Status Pooled(const Request& request, const Output& out,
                      const LookupOptions& options = {}) const;
  absl::Status Sequence(const Request& request, const Output& out,
                        const LookupOptions& options = {}) const;

  // These two start the same lookups and return at once, with a Ticket (tbe/ticket.h) that finishes
  // them. The request is in host memory. The call copies it, so you may reuse its buffers on
  // return. It refuses wrong sizes and pointers, and bad offsets or lengths, with InvalidArgument.
  // Up to 16 such lookups run at a time, and the others wait for their turn. A call that has to
  // grow or free the memory of tickets may wait for the GPU, which is rare under a steady load.
  absl::StatusOr<std::unique_ptr<Ticket>> PrefetchPooled(const Request& request,
                                                         const PrefetchOptions& options = {}) const;
  absl::StatusOr<std::unique_ptr<Ticket>> PrefetchSequence(
      const Request& request, const PrefetchOptions& options = {}) const;

  // Makes a Context (tbe/context.h), with which a server controls the scratch memory itself.
  absl::StatusOr<std::unique_ptr<Context>> NewContext(const ContextOptions& options = {}) const;

  // Makes an engine with other features over the same tables. The two share the rows, the versions
  // and the counts, so a swap or an update through either is seen by both. The new engine is cheap:
  // its cost is in proportion to its own features. This is also how you look up a table that a swap
  // has added. With no features, it has the default ones of the tables that were served first.
  absl::StatusOr<std::unique_ptr<Engine>> WithFeatures(absl::Span<const Feature> features) const;

  // ---- Lookups that Pooled and Sequence have queued or captured
  //
  // These calls concern the lookups made through this engine, and not the lookups of a Context of
  // yours. On the original engine, they also cover every engine that has been derived from it by
  // WithFeatures.

  // Waits for the lookups that did not wait, including those in graphs that have been launched, and
  // for the tickets that are in graphs. If any of them had faults, it returns one of the faults and
  // logs the others. It returns a bad id only if nothing worse has happened.
  absl::Status Wait() const;

  // Returns how many bad ids all the finished lookups have met, whether skipped or reported.
  int64_t bad_id_count() const;

  // Begins a replay scope (see Replay in tbe/context.h) for the lookups that were captured with
  // this number in LookupOptions::graph, or for all captured lookups if it is 0. If another thread
  // has a scope open for any of those lookups, the call waits until that scope ends. If this thread
  // has one open, the call returns FailedPrecondition.
  absl::StatusOr<Replay> BeginReplay(Stream stream, uint64_t graph = 0) const;

  // ---- Changing the tables

  // Replaces the tables that `model` has, keeps the rest, and returns the new version. It loads the
  // new tables beside the old ones while lookups go on, switches, and waits until no lookup and no
  // Save reads the old ones. It does not wait for CopyEngine, for Publish, or for a copy from
  // StreamModel. Swaps take effect in the order of their calls.
  //
  // A new table may have another format and another count of rows. It is refused if its dim differs
  // from the old table's, or if only one of the two is keyed. It is also refused if this engine has
  // served its rows in place and has updated them since `model` was made, because the rows that
  // `model` stood for are then gone.
  //
  // A table whose name is new to the engine is added. A misnamed table must not pass for a new one
  // while the old one goes stale. So if `model` has a new name and also lacks a served table, the
  // swap is refused, unless `options.tables` says which tables to take. An engine that was created
  // with features ignores the tables that it does not hold, unless `options.tables` names them.
  //
  // A TorchRec table such as `sparse.embedding_bags.items.weight` also replaces a served `items`,
  // and the other way round. It keeps the name under which it is served.
  //
  // Each new table brings its own default row (tbe/remap.h). If the old table has one and the new
  // table has none, the swap is refused, because missing keys would begin to give zeros.
  //
  // A swap changes neither an engine's features nor the stored ones that model() and Save give. If
  // the engine was given no features and `model` stores other ones, the swap logs that. The new
  // version has the metadata of `model`. If that has none, and the swap keeps some of the tables,
  // then the metadata stays too.
  //
  // Updates go on during a swap, which applies them to the new tables too before it switches. If a
  // new table cannot take one of them, the swap fails with Aborted.
  absl::StatusOr<int64_t> Swap(const Model& model, const SwapOptions& options = {});

  // Does the same, but also opens the model. Prefer it if updates arrive while you load a file,
  // because Swap keeps only the updates that return after it was called. It calls `open` on this
  // thread, once earlier swaps have ended. `open` must not start another swap.
  absl::StatusOr<int64_t> SwapFrom(absl::FunctionRef<absl::StatusOr<Model>()> open,
                                   const SwapOptions& options = {});

  // These two check and load a model as Swap and SwapFrom do, but stop before the switch, so that
  // you can try the new version first (see StagedVersion below). An engine has at most one staged
  // version, so a call that succeeds ends any earlier one.
  absl::StatusOr<std::unique_ptr<StagedVersion>> Stage(const Model& model,
                                                       const SwapOptions& options = {});
  absl::StatusOr<std::unique_ptr<StagedVersion>> StageFrom(
      absl::FunctionRef<absl::StatusOr<Model>()> open, const SwapOptions& options = {});

  // Undoes the latest commit, if that had `keep_previous`, and returns the new version. It switches
  // back to the tables and the metadata that the commit replaced, without loading anything, and
  // frees the tables that it leaves. Tables that the commit added stay, because lookups may be
  // using them. It is FailedPrecondition if no previous tables are kept. A swap that replaces one
  // of the same tables frees them all, and so does the next commit.
  //
  // The previous tables take each update while they are kept, so a rollback undoes no update of the
  // engine. If they have missed one that they could not take, it returns Aborted with the cause. It
  // returns DataLoss if they are on disk, and their file has been changed.
  absl::StatusOr<int64_t> Rollback(const RollbackOptions& options = {});

  // Frees the tables that are kept for Rollback, if there are any.
  absl::Status DropPrevious();

  // Changes rows in place, inserts and erases keys (tbe/update.h), and returns the new version. The
  // whole batch is checked first, and a lookup sees all of it or none. If two changes write one
  // row, the later wins. It refuses a table that is borrowed, mapped, on disk or remote. It also
  // refuses rows that another engine serves in place too, because that engine would see them
  // change. Engines that WithFeatures has linked count as one.
  absl::StatusOr<int64_t> Update(absl::Span<const RowChange> batch);

  // ---- Reading the tables

  // Writes one whole version to a file as Model::Save does, from either device, and returns which
  // version that was. Updates wait meanwhile, and a swap of that version does not return until the
  // save has ended. The save is refused if the engine does not hold all the tables of the model
  // that it was created from, because the file would lack some.
  absl::StatusOr<int64_t> Save(const std::string& path, const SaveOptions& options = {}) const;

  // Returns the tables as they are served now, with the metadata of that version. The result shares
  // their memory and keeps it alive.
  Model model() const;

  // Returns the same tables in a form that another engine copies rather than shares, on any device.
  // Remote tables stay remote, and disk tables are streamed from their file. If an update changes
  // the rows before the copy is done, the copy fails with Aborted, so hold an UpdatePause until
  // then. Swaps do not wait for the copy, so keep any borrowed rows alive until then too.
  // CopyEngine (tbe/device/select.h) pauses the updates and makes the copy for you.
  absl::StatusOr<Model> StreamModel() const;

  // Waits for the updates under way, and makes later ones wait until the result is destroyed.
  // Lookups and swaps go on. A thread that calls Update while it holds a pause waits for ever.
  absl::StatusOr<UpdatePause> PauseUpdates() const;

  // ---- Facts about the engine

  // Returns the features, with the dims of their tables. These never change. The plan describes the
  // tables as they were when this Engine was made, and without rows or keys. Its indices of tables
  // are for Plan::model(), and its formats may be out of date. model() has the current tables.
  const Plan& plan() const;

  int64_t version() const;

  // Returns the counters (tbe/stats.h), and holds up no lookup. On a GPU, the lookups that are
  // still queued may be missing from them.
  absl::StatusOr<EngineStats> Stats() const;

  // Returns the number of the GPU that the engine runs on, or none for the CPU.
  std::optional<int> gpu() const;

  // Returns a line for people, such as "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)".
  std::string description() const;

  // Allocate returns memory of the engine's device. Copy copies to or from such memory, and blocks.
  // With these two, a program can use a Context on either device without calling CUDA itself.
  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;
  absl::Status Copy(void* to, const void* from, int64_t bytes) const;

 protected:
  explicit Engine(std::shared_ptr<const EngineState> state, const Engine* original = nullptr);

 private:
  friend class StagedVersion;

  const std::shared_ptr<const EngineState> state_;
  const EngineState* const scope_;
  const std::shared_ptr<ContextPool> pool_;
  const std::shared_ptr<TicketPool> tickets_;
};

// A StagedVersion is the version that an engine would serve after a swap, held beside the served
// one so that you can try it first. Engine::Stage makes one. It is itself an Engine with the same
// features, so it takes lookups and updates, and has a version number and counters of its own. Any
// number of threads may use it at once, and it may outlive the engine that staged it.
//
// Each update of the serving engine is applied to the staged tables too, in the same step. If they
// cannot take one, for example because they have fewer rows, the update still succeeds, and they
// have missed it. The engine logs the first miss, and Commit then refuses. An update of the
// StagedVersion changes only the staged tables, and refuses a table that was not staged.
//
// It ends when it is committed, discarded or destroyed, when the engine stages another version, and
// when a swap or a rollback replaces one of the staged tables. From then on it holds no rows, and
// its lookups and other calls return FailedPrecondition with the reason. So do those of the
// contexts and engines that were made from it.
//
// It refuses Swap, Stage and Rollback, and its lookups cannot be captured in a CUDA graph. The
// graphs of the serving engine follow a commit and a rollback as they follow a swap.
class StagedVersion final : public Engine {
 public:
  ~StagedVersion() override;

  // Does what Update does, for changes that were made before the engine's Stage was called, such as
  // the trainer's since its checkpoint. It leaves out the ids that the engine has updated since
  // that call, because their staged rows are newer. Update would overwrite those.
  absl::StatusOr<int64_t> CatchUp(absl::Span<const RowChange> batch);

  // Makes the engine serve the staged tables, and returns the engine's new version. It copies no
  // rows, and otherwise acts as the switch of a swap does. If the staged tables have missed an
  // update, it returns Aborted with the cause, and they stay staged.
  absl::StatusOr<int64_t> Commit(const CommitOptions& options = {});

  // Waits for the lookups in the staged tables, and frees those tables. If this version has ended
  // already, it does nothing.
  absl::Status Discard();

 private:
  friend class Engine;

  explicit StagedVersion(std::shared_ptr<const EngineState> state);
};

}  // namespace tbe
