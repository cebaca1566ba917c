// The calls. CpuEngine and CudaEngine both implement them, and write the same bits.
//
//   auto model = tbe::Model::Load(path);
//   auto engine = tbe::CudaEngine::Create(*model);  // shared by all threads
//   auto context = (*engine)->NewContext();         // one for each thread or stream
//   absl::Status status = (*context)->Pooled(request, out, stream);
//   if (status.ok()) status = (*context)->Wait();
//
// Bad input never aborts, and never makes a lookup touch memory outside its buffers and tables:
//
// - What the sizes and pointers alone show, such as a short output, is returned by the call, which
//   then writes nothing.
// - What only the contents show is returned by the call on the CPU, and by Wait or Poll on the
//   GPU, where the lookup kernel does the checking. That is bad offsets or lengths first, then an
//   output too short for features of different dims, then the bad id at the lowest position. A
//   bad id acts as kPrunedId, so the output is whole. After the other two, all that the lookup
//   might have written is NaN, or bytes of 0xFF from GatherPacked, so no earlier result stays
//   there.
//
// Either way the next request is served as usual.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/memory.h"
#include "tbe/plan.h"
#include "tbe/request.h"
#include "tbe/stats.h"
#include "tbe/update.h"

struct CUstream_st;

namespace tbe {

// A cudaStream_t, without the CUDA headers. The CPU ignores it.
using Stream = CUstream_st*;

// Takes one line without a newline. It may be called from any thread, the library's own included.
using LogSink = std::function<void(absl::string_view line)>;

// What the options of every engine have in common.
struct EngineOptions {
  std::vector<Feature> features = {};  // see Plan::Create
  LogSink log = nullptr;               // null: standard error

  // The keys that a keyed table may hold, by its name. The engine makes room for them, in every
  // version that it is given, and refuses one that has more. Other keyed tables get no more room
  // than they came with. A borrowed or mapped table that is named here is copied.
  std::map<std::string, int64_t> capacities = {};
};

enum class BadIds : uint8_t {
  kError,
  kSkip,  // they are only counted. Bad offsets remain errors
};

// Larger requests than these are refused, on both engines.
struct ContextOptions {
  int64_t max_ids = 1 << 22;
  int64_t max_bags = 1 << 22;  // features times batch size
  BadIds bad_ids = BadIds::kError;
};

// Owns all the scratch of a lookup, and keeps alive what it needs of its engine. One thread at a
// time may use it. Its lookups never overlap; those of different contexts may.
//
// A CPU lookup has finished when it returns. A GPU lookup is queued on `stream`: it neither
// allocates nor synchronizes, leaves the current device as it was, and can be captured in a graph.
// Destroying a context waits for the lookups that it has queued.
//
// At each replay, a captured lookup serves the newest version, whole. The graph keeps alive all
// that it reads of the library's, also once the context and the engine are gone, and lets go of
// that when it is destroyed. Replays use the context's scratch. A later lookup waits for them, but
// the caller must keep a replay without brackets from overlapping the context's earlier work.
//
// If a feature's rows are not on the engine's device, a lookup also waits for them, may allocate,
// and cannot be captured. Rows that cannot be fetched are an error of the call.
class Context {
 public:
  virtual ~Context() = default;

  // Writes [batch size, plan.width()]: for each sample, the sum or mean of each feature's bag.
  virtual absl::Status Pooled(const Request& request, const Output& out,
                              Stream stream = nullptr) = 0;

  // Writes a row for each id, in the order of the ids, each as wide as its feature's dim.
  virtual absl::Status Sequence(const Request& request, const Output& out,
                                Stream stream = nullptr) = 0;

  // Like Sequence, but the rows stay packed, without padding. A pruned row is all zero bytes.
  virtual absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                                    Stream stream = nullptr) = 0;

  // Expands packed rows, gathered on any device, to the bits that Sequence gives.
  virtual absl::Status Dequantize(const PackedRows& rows, const Output& out,
                                  Stream stream = nullptr) = 0;

  // Waits for the queued lookups and for the replays that have been launched, then polls. It waits
  // for no other work, unless it is given a stream, for all of whose work it then waits too.
  virtual absl::Status Wait(std::optional<Stream> replayed_on = std::nullopt) = 0;

  // Never blocks. Hands over, once, the first fault that a lookup has found, saying which call it
  // was; that lookup may still be writing its output. A fault that nobody collects is logged
  // within a second. Always OK on the CPU.
  virtual absl::Status Poll() = 0;

  // Bracket the launch of a graph with these to learn which version it serves, and to give all its
  // lookups the same one: BeginReplay(stream), cudaGraphLaunch(graph, stream), EndReplay(stream).
  // Neither waits for the GPU. Between them the context takes no other call, and updates wait. On
  // the CPU they only set version().
  virtual absl::Status BeginReplay(Stream stream) = 0;
  virtual absl::Status EndReplay(Stream stream) = 0;

  // The version that the latest lookup or BeginReplay saw, whole. It is known when that call
  // returns, also on a GPU.
  virtual int64_t version() const = 0;

  // Whether a CUDA graph that has a lookup of this context still exists. CUDA reports the end of a
  // graph a moment late.
  virtual bool in_graph() const { return false; }

  // The bad ids that the lookups have met so far, whether skipped or reported. Lookups with
  // other faults do not count.
  virtual int64_t bad_id_count() const = 0;

  virtual int64_t scratch_bytes() const = 0;
};

class Store;

// A plan on a device, and the tables that it uses. Any number of threads may use it at once.
//
// The tables have a version, which starts at 1. Each swap and each update adds 1, and a lookup that
// begins after one has returned sees it. After an error, the old version goes on serving.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const ContextOptions& options = {}) const = 0;

  // The features, dims and formats, which never change. Its tables have no rows: see model().
  virtual const Plan& plan() const = 0;

  // Another plan over the same tables, or some of them. The two engines share the rows, the
  // versions and the counts, so a swap or an update through either is one of both.
  virtual absl::StatusOr<std::unique_ptr<Engine>> WithFeatures(
      absl::Span<const Feature> features) const = 0;

  // Replaces the tables that `model` has, and keeps the rest. They are placed as the old ones were,
  // beside those, and lookups go on meanwhile. Refuses a table that the engine's first model lacked
  // or that differs in dim, in format or in being keyed. Returns the new version, once the lookups
  // of the old one have ended and the engine has let go of its memory.
  //
  // Updates go on meanwhile, and the swap applies them to the new tables too before it switches. If
  // a new table cannot take one of them, the swap fails. It also refuses a table whose rows this
  // engine has updated in place since `model` was made, as the earlier rows are gone.
  absl::StatusOr<int64_t> Swap(const Model& model);

  // Like Swap, for a model that takes time to open. The swap begins before it calls `open`, so it
  // also keeps the updates that arrive meanwhile.
  absl::StatusOr<int64_t> SwapFrom(absl::FunctionRef<absl::StatusOr<Model>()> open);

  // Changes rows in place, and inserts and erases keys (tbe/update.h). The batch is checked whole,
  // and lookups see all of it or none. Of two changes to one row the later wins. Refuses tables
  // that are borrowed, mapped or remote, or that an engine with other versions serves too. Returns
  // the new version, once it is in place.
  absl::StatusOr<int64_t> Update(absl::Span<const RowChange> batch);

  // Writes one whole version as Model::Save does, from either device, and returns which. Lookups go
  // on; swaps and updates wait. Refuses if the features left out a table of the first model.
  absl::StatusOr<int64_t> Save(const std::string& path, const SaveOptions& options = {}) const;

  // The tables as they are served now. The result keeps their memory alive.
  Model model() const;
  int64_t version() const;

  // Stops no lookup. On a GPU, lookups that are still queued may be missing from the counts.
  absl::StatusOr<EngineStats> Stats() const;

  // The GPU that it runs on, or none for the CPU.
  virtual std::optional<int> gpu() const = 0;

  // For people: "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)".
  virtual std::string description() const = 0;

  // Memory of the engine's device, and a blocking copy to or from it, for programs that serve
  // either device without calling CUDA.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) const = 0;
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) const = 0;

 private:
  virtual Store& store() const = 0;
};

}  // namespace tbe
