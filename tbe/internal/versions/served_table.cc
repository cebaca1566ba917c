#include "tbe/internal/versions/served_table.h"

#include <algorithm>
#include <utility>

#include "tbe/internal/disk/disk_source.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/status_macros.h"

namespace tbe {

ServedTable::ServedTable(Table table, CopyBytes copy, uint32_t generation)
    : table_(std::move(table)), copy_(std::move(copy)), generation_(generation) {
  if (table_.internal.write_lock != nullptr) ++table_.internal.write_lock->engines;
}

ServedTable::~ServedTable() {
  if (table_.internal.write_lock != nullptr) --table_.internal.write_lock->engines;
}

absl::StatusOr<std::unique_ptr<ServedTable>> ServedTable::Create(Table table,
                                                                 std::optional<int64_t> capacity,
                                                                 CopyBytes copy,
                                                                 uint32_t generation) {
  std::unique_ptr<ServedTable> served(
      new ServedTable(std::move(table), std::move(copy), generation));
  const TableLayout& layout = served->table_.layout;
  if (layout.remap.kind != Remap::Kind::kHash) return served;
  Buffer storage;
  TBE_ASSIGN_OR_RETURN(const Remap remap, RemapOnHost(served->table_, served->copy_, storage));
  served->first_keys_ = CountKeys(remap);
  const int64_t room = std::min(layout.rows - ReservedRows(remap), remap.size / 2);
  served->capacity_ = capacity.value_or(std::max(served->first_keys_, room));
  return served;
}

absl::StatusOr<Patch> ServedTable::NewPatch(absl::Span<const NumberedChange> changes,
                                            OtherFormats other_formats) {
  if (DiskSource::Of(table_) != nullptr) {
    return absl::FailedPreconditionError("its rows are on disk: swap in a new file instead");
  }
  if (table_.source != nullptr) {
    return absl::FailedPreconditionError("its rows are remote: publish a new version instead");
  }
  if (table_.internal.write_lock == nullptr) {
    return absl::FailedPreconditionError("its rows are borrowed or mapped, and so read-only");
  }
  if (table_.internal.write_lock->engines > 1) {
    return absl::FailedPreconditionError(
        "another engine or table serves the same rows, and would see them change. Engines made by "
        "WithFeatures share their updates");
  }
  if (keys_ != nullptr && keys_->is_stale()) {
    // An update failed after it had changed the host's copy of the remap, so that is made anew.
    first_keys_ = keys_->keys();
    keys_ = nullptr;
    host_remap_.reset();
    remap_copy_ = {};
  }
  if (!host_remap_) {
    TBE_ASSIGN_OR_RETURN(host_remap_, RemapOnHost(table_, copy_, remap_copy_));
  }
  if (keys_ == nullptr && host_remap_->kind == Remap::Kind::kHash) {
    TableLayout on_host = table_.layout;
    on_host.remap = *host_remap_;
    keys_ = std::make_unique<KeyIndex>(on_host, capacity_);
  }
  return Patch::Create(table_.layout, *host_remap_, keys_.get(), changes, other_formats);
}

void ServedTable::Describe(TableStats& stats) const {
  const TableLayout& layout = table_.layout;
  const bool remote = table_.source != nullptr;
  const int64_t bytes = (remote ? 0 : layout.bytes()) + layout.remap.bytes();
  stats.residence = remote ? Residence::kRemote : table_.gpu ? Residence::kGpu : Residence::kHost;
  if (DiskSource::Of(table_) != nullptr) stats.residence = Residence::kDisk;
  stats.rows = layout.rows;
  stats.gpu_bytes = table_.gpu ? bytes : 0;
  stats.host_bytes =
      bytes - stats.gpu_bytes + remap_copy_.size() + (keys_ != nullptr ? keys_->bytes() : 0);
  stats.keys = keys_ != nullptr ? keys_->keys() : first_keys_;
  stats.capacity = keys_ != nullptr ? keys_->capacity() : capacity_;
}

}  // namespace tbe
