// A Context makes lookups in buffers that are on the engine's device. It is for servers that manage
// their own GPU buffers, streams and CUDA graphs, and want no allocation and no lock in a lookup.
// Other programs need no context, and call Engine::Pooled and Engine::Sequence (tbe/engine.h).
//
//   auto context = engine->NewContext();  // Make one for each thread or stream.
//   absl::Status status = (*context)->Pooled(request, out, stream);
//   if (status.ok()) status = (*context)->Wait();
//
// Bad input never aborts, and never makes a lookup touch memory outside its buffers and tables. The
// next request is served as usual. There are two kinds of bad input:
//
// - An error in the sizes or pointers, such as a short output, is returned by the call, which then
//   writes nothing.
// - An error in the contents of the buffers is called a fault. On the CPU the call returns it. On a
//   GPU the kernel finds it, so Wait or Poll returns it. A bad id or a bad inverse index acts as
//   kPrunedId, and the rest of the output is right. After any other fault, all that the lookup
//   might have written is NaN, or bytes of 0xFF from GatherPacked, so that no earlier result stays
//   there.
//
// If a request has several faults, bad offsets or lengths are reported first. Next comes an output
// that the offsets show to be too short, then the bad id at the lowest position, and last the bad
// inverse index at the lowest position.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/request.h"

struct CUstream_st;

namespace tbe {

// A Stream is a cudaStream_t, declared without the CUDA headers. The CPU engine ignores it.
using Stream = CUstream_st*;

// This says what a lookup does about an id that is outside its table.
enum class BadIds : uint8_t {
  kError,  // The lookup reports it.
  kSkip,   // The lookup only counts it. Bad offsets and lengths remain errors.
};

// A context's scratch memory is sized for these limits, and it refuses a request that is larger.
struct ContextOptions {
  int64_t max_ids = 1 << 22;
  int64_t max_bags = 1 << 22;  // This counts the bags of all the features together.
  BadIds bad_ids = BadIds::kError;
};

class ContextBackend;

// A context owns the scratch memory of its lookups, and keeps its engine's tables alive. One thread
// at a time may use it, and its lookups run one after another. The lookups of different contexts
// may overlap. The caller owns the buffers, and keeps them alive until the lookup has finished.
//
// A CPU lookup has finished when it returns. A GPU lookup is only queued on `stream`, and takes GPU
// memory or pinned host memory. It neither allocates nor waits, leaves the thread's current device
// as it was, and can be captured in a CUDA graph. Destroying a context waits for its queued
// lookups.
//
// Each launch of a graph is called a replay, and a lookup in it serves the newest version of the
// tables. The graph keeps the tables and the scratch alive until it is destroyed, even if the
// context and the engine go first. A replay uses the context's scratch, so later lookups of the
// context wait for it. But a replay does not wait for earlier lookups on another stream, unless
// BeginReplay comes before it.
//
// Lookups in host tables behind a GPU, in disk tables and in remote tables first fetch their rows.
// Such lookups block until the rows arrive, may allocate, and cannot be captured. To use such
// tables in a graph, see tbe/ticket.h. If rows cannot be fetched, the call says why.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // Writes one row for each sample, which holds the result of each feature's bag in turn. If the
  // request's `expand` is false, it writes a matrix for each feature instead.
  absl::Status Pooled(const Request& request, const Output& out, Stream stream = nullptr);

  // Writes one row for each id, in the order of the ids. Each row is as wide as its table's dim.
  absl::Status Sequence(const Request& request, const Output& out, Stream stream = nullptr);

  // Writes the same rows as Sequence, but still packed, and without padding between them. A pruned
  // row is all zero bytes. Packed rows are cheaper to send to another machine or device.
  //
  // The rows have the formats in the engine's Plan. If a swap has given a table another format, the
  // lookup has a fault that is FailedPrecondition, because you would misread its rows. Get an
  // engine with the new formats from Engine::WithFeatures.
  absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                            Stream stream = nullptr);

  // Expands packed rows, which any engine may have gathered, to the floats that Sequence gives.
  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream = nullptr);

  // Waits for the context's queued lookups, and for its lookups in the graphs that have been
  // launched, and then calls Poll. If it is given a stream, it also waits for all the work there.
  absl::Status Wait(std::optional<Stream> replayed_on = std::nullopt);

  // Returns and clears the fault that the context holds, or OK. A context holds one fault at a
  // time, and only logs the count of those that GPU lookups find meanwhile. The message begins with
  // the number of the call that had the fault. Poll never blocks, so that lookup may still be
  // writing its output. A fault that nobody collects is logged within a second. On the CPU this is
  // always OK.
  absl::Status Poll();

  // Put these two around the launch of a graph to learn which version it serves, and to give that
  // version to all this context's lookups in the graph. Neither waits for the GPU. The time between
  // the two calls is a replay scope, in which the context takes no other lookup, and updates wait.
  // On the CPU they only set version(). For a graph with the lookups of several contexts, use
  // Replay.
  absl::Status BeginReplay(Stream stream);
  absl::Status EndReplay(Stream stream);

  // Returns the version of the tables that the latest lookup or BeginReplay saw. It is known as
  // soon as that call returns, also on a GPU.
  int64_t version() const;

  // Tells whether a CUDA graph that has a lookup of this context still exists. It stays true for a
  // moment after the graph is destroyed, because CUDA reports that late.
  bool in_graph() const;

  // Returns how many bad ids the finished lookups have met, whether skipped or reported. Lookups
  // with any other fault do not count.
  int64_t bad_id_count() const;

  // Returns the size of the context's scratch memory on the engine's device.
  int64_t scratch_bytes() const;

 private:
  friend class ContextBackend;

  explicit Context(std::shared_ptr<ContextBackend> backend);

  const std::shared_ptr<ContextBackend> backend_;
};

// A Replay gives one version of the tables to all the lookups of several contexts, while the CUDA
// graphs that hold those lookups are launched. It is a replay scope, like that from BeginReplay to
// EndReplay, for a whole group of contexts.
//
//   absl::StatusOr<tbe::Replay> replay = tbe::Replay::Begin({users.get(), items.get()}, stream);
//   if (replay.ok()) cudaGraphLaunch(graph, stream);
//
// Updates wait until the scope ends, so end it right after the launch. One thread at a time may use
// a Replay.
class Replay {
 public:
  // Begins a replay scope on all the contexts, or on none if it fails. They must belong to one
  // engine, or to engines that WithFeatures has linked, and must outlive the Replay. An empty list
  // is refused.
  static absl::StatusOr<Replay> Begin(absl::Span<Context* const> contexts, Stream stream);

  Replay(Replay&&) = default;
  ~Replay() { End().IgnoreError(); }

  // Ends the scope before the destructor would, and reports an error of CUDA's if there is one.
  absl::Status End();

  int64_t version() const { return version_; }

 private:
  friend class ContextPool;

  explicit Replay(Stream stream) : stream_(stream) {}

  Stream stream_;
  std::vector<Context*> begun_;
  int64_t version_ = 0;
  std::shared_ptr<void> lease_;
};

}  // namespace tbe
