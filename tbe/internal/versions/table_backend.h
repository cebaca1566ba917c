// A TableBackend is the part of swaps and updates that depends on the device. TableVersions does
// the rest. The defaults suit the CPU, whose lookups have ended when they return.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/versions/branch.h"
#include "tbe/internal/versions/patch.h"
#include "tbe/internal/versions/reader.h"
#include "tbe/stats.h"

namespace tbe {

// This is a patch together with the table that it is for.
struct TablePatch : Patch {
  const Table& table() const { return served->table(); }

  const ServedTable* served;
};

class TableBackend {
 public:
  virtual ~TableBackend() = default;

  // ---- Any thread may call these at any time.

  // This is the GPU that serves the tables, or none for the CPU.
  virtual std::optional<int> gpu() const { return std::nullopt; }

  // This supplies the memory of the tables that are read into host memory, and may be null.
  virtual std::shared_ptr<Allocator> host_allocator() const = 0;

  // Returns the tables with those that are to be on a GPU copied there. The caller reads those that
  // still have `read` into host memory, or leaves them on disk. Each takes the
  // place of the one of the same name in `current`, or is added to those. `current` is null for an
  // engine's first tables.
  virtual absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                                   const Model* current) = 0;

  // Copies bytes of a table on a GPU to host memory, and blocks until they are there.
  virtual absl::Status Download(void* to, const void* from, int64_t bytes) const = 0;

  // Refuses a change whose buffers the CPU cannot read, where the device can tell.
  virtual absl::Status CheckOnHost(const RowChange& /*change*/) const { return absl::OkStatus(); }

  // Adds the counts that a reader's kernels keep on the device.
  virtual absl::Status AddCounts(const Reader&, Counts&) const { return absl::OkStatus(); }
  virtual int64_t cache_bytes() const { return 0; }

  // ---- One writer at a time calls these.

  // These three steps apply an update to the tables on a GPU, and to the cache of rows there. Only
  // the second runs while the gate is closed. It orders the writes after the work that `readers`
  // have queued, and before all that they queue later.
  virtual absl::Status PrepareUpdate(absl::Span<const TablePatch>) { return absl::OkStatus(); }
  virtual absl::Status EnqueueUpdate(const Readers& /*readers*/) { return absl::OkStatus(); }
  virtual absl::Status WaitForUpdate() { return absl::OkStatus(); }

  // A switch calls this just before it makes `next` the served snapshot, and later calls
  // FinishSwap. It must not wait, allocate or fail.
  virtual void BeginSwap(const Snapshot& /*next*/) {}

  // A switch calls this once the lookups that began on an old snapshot have returned. It waits for
  // the work that they queued, and makes the CUDA graphs of `readers` read `now` from here on.
  // `now` is the served snapshot, which is right for all of them because a staged reader has no
  // graphs.
  virtual void FinishSwap(const Readers& /*readers*/, const Snapshot& /*now*/) {}
};

}  // namespace tbe
