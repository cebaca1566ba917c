// A model: named tables of packed rows.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/layout.h"
#include "tbe/memory.h"

namespace tbe {

inline constexpr int kMaxTables = 1 << 16;

class RowSource;
struct WriteLock;

struct Table {
  std::string name;
  TableLayout layout;

  // Keeps the rows and the remap alive. Leave it null to lend memory of your own, which must then
  // outlive the model and every engine made from it, and not change during a lookup. An engine that
  // copies the rows to a GPU, or caches them there, sees a change only through Engine::Swap.
  std::shared_ptr<const void> owner = nullptr;

  // The GPU whose memory `layout` points to, or none for the host's.
  std::optional<int> gpu = std::nullopt;

  // Only the library reads and sets this. It records whether Engine::Update may write to the rows,
  // which it may if the library allocated them.
  struct Internal {
    std::shared_ptr<WriteLock> write_lock = nullptr;
    int64_t updates_seen = 0;  // The updates that the rows had taken when this Table was made.
  } internal = {};

  // Rows that are in no memory have a null `layout.data`, and one of these. Their remap is in host
  // memory all the same.
  //
  // `read` puts `count` rows from row `first` on at `out`, `layout.stride` bytes apart, and may be
  // called from several threads at once. An engine reads all such rows into memory of its own.
  std::function<absl::Status(int64_t first, int64_t count, uint8_t* out)> read = nullptr;

  // The rows of a source stay there, and each lookup fetches those it needs (tbe/row_source.h).
  std::shared_ptr<const RowSource> source = nullptr;
  int number_in_source = 0;

  bool in_memory() const { return read == nullptr && source == nullptr; }
};

struct LoadOptions {
  // Check every row against the file's checksums. The header is checked in any case.
  bool verify = true;

  // Map the file read-only instead of reading it, so that processes share one copy. Lookups in
  // large tables are then slower, as the page cache seldom has huge pages. The file must not be
  // changed in place while it is mapped; replacing it, as Save does, is safe.
  bool map = false;

  // Leave the rows in the file, which stays open. An engine that is given the model reads and
  // verifies them piece by piece, so they reach a GPU through a few MiB of host memory. Damage is
  // then an error of Create or Swap. Not together with `map`.
  bool stream = false;

  int threads = 0;                                 // 0: one for each usable core
  std::shared_ptr<Allocator> allocator = nullptr;  // null: HugePageAllocator()

  // For an address: how long a lookup may wait for its rows, and the memory for hot ones.
  std::chrono::milliseconds remote_deadline = std::chrono::seconds(3);
  int64_t remote_cache_bytes = int64_t{256} << 20;
};

struct SaveOptions {
  // Replace the file at the path even if it is not a model, such as a checkpoint. Without this,
  // only a model, a damaged model or an empty file is replaced.
  bool force = false;
};

// Any number of threads may use it. Copies are cheap and share the rows. Those change only by
// Engine::Update, on an engine that serves them in place.
class Model {
 public:
  // Serves the rows where they are, without a copy. Refuses an empty list, a name that occurs
  // twice, and a layout that is inconsistent or past the limits, naming the table.
  static absl::StatusOr<Model> FromTables(std::vector<Table> tables);

  // Like FromTables, for copies of some or all of this model's tables, in any order. The result
  // takes its given_order() from this model. A name that this model lacks is refused.
  absl::StatusOr<Model> WithTables(std::vector<Table> tables) const;

  // Opens a model file. One that is damaged, cut short or no model is refused with the cause.
  // In a program that links //:valkey, `path` may be an address, redis://HOST:PORT/NAME.
  static absl::StatusOr<Model> Load(const std::string& path, const LoadOptions& options = {});

  // Replaces the file at `path` atomically: after a failure or a crash, the old file is intact.
  // The tables must not be on a GPU; Engine::Save takes those too.
  absl::Status Save(const std::string& path, const SaveOptions& options = {}) const;

  // In byte order of their names.
  absl::Span<const Table> tables() const { return contents_->tables; }

  // The indices in tables() of the first table that FromTables was given, the second, and so on.
  // Saving and publishing keep this order. The tables of a checkpoint count as given in byte order.
  absl::Span<const int> given_order() const { return contents_->given_order; }

  // A lookup that names no features has one for each table, in byte order of the names. A caller
  // may well expect another order: the given one, or that by number, in which "cat_2" comes before
  // "cat_10". If either differs from byte order, this returns the names in that order, and the
  // features must be named. Otherwise it returns no names.
  std::vector<std::string> OrderInDoubt() const;

  // Returns the error that a lookup without features gets if the order is in doubt, or else OK.
  absl::Status CheckDefaultOrder() const;

  // The index of the table in tables().
  std::optional<int> Find(absl::string_view name) const;

 private:
  struct Contents {
    std::vector<Table> tables;
    std::vector<int> given_order;
  };

  explicit Model(Contents contents);

  std::shared_ptr<const Contents> contents_;
};

}  // namespace tbe
