// A Model is a set of embedding tables with names, and is what an Engine (tbe/engine.h) is made
// from. This file declares Model and Table, and the options for loading and saving a model file.
// tbe/tbe.h introduces the words that it uses.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/feature.h"
#include "tbe/layout.h"
#include "tbe/memory.h"

namespace tbe {

inline constexpr int kMaxTables = 1 << 16;

// Metadata is text of your choice that is stored with a model, such as the name of the training run
// that produced it. tbe gives it no meaning. Keys and values are UTF-8 without a zero byte, and a
// key is not empty.
using Metadata = std::map<std::string, std::string>;

// A model's metadata may have this many keys, and this many bytes in its keys and values together.
inline constexpr int kMaxMetadataKeys = 1 << 10;
inline constexpr int64_t kMaxMetadataBytes = 1 << 20;

// Returns InvalidArgument if the metadata breaks one of those rules, and names the key that does.
absl::Status CheckMetadata(const Metadata& metadata);

class RowSource;
struct WriteLock;

// A Table is one matrix of packed rows, with its name. Most programs get their tables from
// QuantizeTable or Model::Load. To serve rows that you have packed yourself, fill in `name` and
// `layout`, and pass the table to Model::FromTables.
struct Table {
  std::string name;
  TableLayout layout;  // This gives the rows' address, count, dim and format (tbe/layout.h).

  // This keeps the rows and the remap (tbe/remap.h) alive. If it is null, they are borrowed from
  // you. They must then outlive the model and every engine made from it, and must not change during
  // a lookup. An engine that copies the rows to a GPU, or caches them there, sees a change to them
  // only if you pass it the table again with Engine::Swap.
  std::shared_ptr<const void> owner = nullptr;

  // This is the number of the GPU whose memory `layout` points to, or none for host memory.
  std::optional<int> gpu = std::nullopt;

  // Only the library reads and sets this. It records whether Engine::Update may write to the rows,
  // which it may if the library loaded, quantized or copied them. Rows that you put in `layout`
  // yourself are read-only in the same way as borrowed ones, even if they have an `owner`.
  struct Internal {
    std::shared_ptr<WriteLock> write_lock = nullptr;
    int64_t updates_seen = 0;  // The rows had had this many updates when this Table was made.
  } internal = {};

  // A table whose rows are not in memory has a null `layout.data`, and either `read` or `source`.
  // Its remap, if it has one, is still in host memory.
  //
  // A table with `read` is called streamed. An engine calls `read` to copy all the rows into memory
  // of its own, possibly from several threads at once. Each call must write the `count` rows that
  // begin with row `first` to `out`, `layout.stride` bytes apart.
  std::function<absl::Status(int64_t first, int64_t count, uint8_t* out)> read = nullptr;

  // A table with a `source` is called remote. Its rows stay in the source, and each lookup fetches
  // those that it needs (tbe/row_source.h). The source knows the table by `number_in_source`.
  std::shared_ptr<const RowSource> source = nullptr;
  int number_in_source = 0;

  bool in_memory() const { return read == nullptr && source == nullptr; }
};

// LoadOptions says how Model::Load reads a model.
struct LoadOptions {
  // If this is set, every row is checked against the file's checksums. The file's header is always
  // checked.
  bool verify = true;

  // If this is set, the file is mapped read-only instead of being read, so that processes share one
  // copy. Lookups in large tables are then slower, because the page cache seldom has huge pages.
  // The file must not be changed in place while it is mapped, but it is safe to replace it, as Save
  // does.
  bool map = false;

  // If this is set, the rows stay in the file, which stays open. An engine that is given the model
  // reads and verifies them piece by piece, so they reach a GPU through a few MiB of host memory. A
  // damaged row is then reported when the engine is created, or by Engine::Swap. This cannot be
  // combined with `map`.
  bool stream = false;

  // This many threads read the file. 0 means one for each usable core (tbe/executor.h).
  int threads = 0;

  // This supplies the memory for the rows. Null means HugePageAllocator().
  std::shared_ptr<Allocator> allocator = nullptr;

  // These two apply to a model in a cluster. The first is how long a lookup may wait for its rows.
  // The second is the size of a cache in host memory for the rows that are fetched, or 0 for none.
  std::chrono::milliseconds remote_deadline = std::chrono::seconds(3);
  int64_t remote_cache_bytes = int64_t{256} << 20;
};

// SaveOptions says which files a save may replace, and what it stores beside the tables.
struct SaveOptions {
  // By default a save replaces only a model, a damaged model or an empty file. If this is set, it
  // also replaces any other file, such as a training checkpoint.
  bool force = false;

  // If this is set, the file stores these features in place of the model's own (Model::features).
  std::optional<std::vector<Feature>> features = std::nullopt;

  // If this is set, the file stores this metadata in place of the model's own (Model::metadata).
  std::optional<Metadata> metadata = std::nullopt;
};

// A Model is a set of tables that have been checked. Any number of threads may use it at once.
// Copies are cheap, because they share the rows.
//
// A CPU engine serves a model's rows in place, which means that it makes no copy of them. So does a
// GPU engine, if the rows are on its GPU already or are to stay on the host. The updates of such an
// engine (Engine::Update) therefore show in the Model too, except in a table that the engine has
// copied for its capacity (EngineOptions::capacities). Nothing else in the library changes a Model.
class Model {
 public:
  // Makes a model that uses the tables' rows where they are, without a copy. It returns
  // InvalidArgument for an empty list, a name that occurs twice, or a layout that is inconsistent
  // or past the limits. The message names the table.
  static absl::StatusOr<Model> FromTables(std::vector<Table> tables);

  // Makes a model of only `tables`, as FromTables does, except that the result takes its
  // given_order() from this model and not from the order of `tables`. Each table may be one of this
  // model's, or a replacement with the same name. A name that this model lacks is InvalidArgument.
  // The result keeps features() if it has all the tables that they read, and otherwise has none.
  // It always keeps metadata().
  absl::StatusOr<Model> WithTables(std::vector<Table> tables) const;

  // Makes a model of the same tables that stores these features, or none if the list is empty. They
  // are checked as by Plan::Create (tbe/plan.h).
  absl::StatusOr<Model> WithFeatures(std::vector<Feature> features) const;

  // Returns the stored features, which an engine has if it is given no others. Saving and
  // publishing keep them, so a server needs no second file to know what its requests hold.
  absl::Span<const Feature> features() const { return contents_->features; }

  // Makes a model of the same tables and features that has this metadata in place of its own. The
  // metadata is checked as by CheckMetadata.
  absl::StatusOr<Model> WithMetadata(Metadata metadata) const;

  // Returns the model's metadata, which saving and publishing keep. The result lives as long as the
  // model or a copy of it.
  const Metadata& metadata() const { return contents_->metadata; }

  // Opens a model file. A missing file is NotFound. A file that is damaged, is cut short or is not
  // a model is refused with a message that says which. In a program that links //:valkey, `path`
  // may also be the address of a model in a cluster, such as redis://HOST:PORT/NAME.
  static absl::StatusOr<Model> Load(const std::string& path, const LoadOptions& options = {});

  // Writes the model to the file at `path`, which it replaces atomically. So after a failure or a
  // crash, the old file is intact. It refuses tables that are on a GPU; use Engine::Save for those.
  absl::Status Save(const std::string& path, const SaveOptions& options = {}) const;

  // Returns the tables, sorted by name in byte order, which is how std::string compares.
  absl::Span<const Table> tables() const { return contents_->tables; }

  // Returns the order in which the tables were given to FromTables, as their indices in tables().
  // Saving and publishing keep this order. A model that was converted from a checkpoint counts as
  // given in byte order.
  absl::Span<const int> given_order() const { return contents_->given_order; }

  // If the model stores no features, an engine that is given none has one for each table, in byte
  // order of the names. A caller may well expect another order: the given one, or the order by
  // number, in which "cat_2" comes before "cat_10". If either differs from byte order, the engine's
  // lookups are refused unless you name its features. This returns the names in the given order if
  // that differs from byte order, or else in the order by number if that differs. If neither does,
  // or if the model stores features, it returns an empty list.
  std::vector<std::string> OrderInDoubt() const;

  // Returns the error with which those lookups are refused, or OK if the order is not in doubt.
  absl::Status CheckDefaultOrder() const;

  // Returns the index in tables() of the table with this name, or none if the model lacks it.
  std::optional<int> Find(absl::string_view name) const;

  // Does the same for each of some different names, but also finds a TorchRec table under its other
  // names, as Engine::Swap does. A name that could stand for two tables is InvalidArgument.
  absl::StatusOr<std::vector<std::optional<int>>> Match(absl::Span<const std::string> names) const;

 private:
  struct Contents {
    std::vector<Table> tables;
    std::vector<int> given_order;
    std::vector<Feature> features = {};
    Metadata metadata = {};
  };

  explicit Model(Contents contents);

  std::shared_ptr<const Contents> contents_;
};

}  // namespace tbe
