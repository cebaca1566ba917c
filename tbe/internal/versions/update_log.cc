#include "tbe/internal/versions/update_log.h"

#include <cstring>

#include "quant/census.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/versions/batch_vector.h"

namespace tbe {

// A Copy is a change that owns its ids and rows.
struct UpdateLog::Copy {
  // Floats are quantized if `format` is known and can hold them. Otherwise they stay floats,
  // because quantizing them to one format and then to another would lose accuracy.
  Copy(const RowChange& original, std::optional<RowFormat> format)
      : change(original), ids(original.ids.size) {
    const int64_t count = original.ids.size;
    for (int64_t i = 0; i < count; ++i) ids[i] = original.ids[i];
    change.ids = IndexSpan(ids.data(), count);
    if (original.kind == RowChange::Kind::kErase) return;
    if (original.kind == RowChange::Kind::kPacked) {
      const auto* packed = static_cast<const uint8_t*>(original.packed.data);
      rows.assign(packed, packed + count * RowBytes(original.packed.format, original.packed.dim));
      change.packed.data = rows.data();
      return;
    }
    const FloatRows& floats = original.floats;
    if (format) {
      rows.resize(count * RowBytes(*format, floats.dim));
      if (QuantizeUpdate(floats, {*format, original.method}, rows.data()).ok()) {
        change = RowChange::Packed(original.table, change.ids,
                                   {rows.data(), count, floats.dim, *format});
        return;
      }
    }
    const int64_t row_bytes = int64_t{floats.dim} * SizeOf(floats.type);
    rows.resize(count * row_bytes);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&rows[i * row_bytes], floats.Slice(i, 1).data, row_bytes);
    }
    change.floats = {rows.data(), count, floats.dim, floats.type};
  }

  RowChange change;
  BatchVector<int64_t> ids;
  BatchVector<uint8_t> rows;
};

UpdateLog::Recording::Recording(UpdateLog& log) : open_(log.open_.Get()) {
  const MutexLock lock(open_.mutex);
  open_.recordings.push_back(this);
}

UpdateLog::Recording::~Recording() {
  const MutexLock lock(open_.mutex);
  open_.recordings.remove(this);
}

bool UpdateLog::Recording::is_oldest() const {
  const MutexLock lock(open_.mutex);
  return open_.recordings.front() == this;
}

void UpdateLog::Recording::SetTarget(const Model& model) {
  const MutexLock lock(open_.mutex);
  target_ = model;
}

void UpdateLog::Recording::Add(const RowChange& change) {
  std::optional<RowFormat> format;
  if (target_) {
    const std::optional<int> index = target_->Find(change.table);
    if (!index) return;
    format = target_->tables()[*index].layout.format;
  }
  if (change.ids.size != 0) copies_.push_back(std::make_unique<Copy>(change, format));
}

absl::StatusOr<std::vector<RowChange>> UpdateLog::Recording::Changes() const {
  const MutexLock lock(open_.mutex);
  if (!is_whole_) {
    return absl::ResourceExhaustedError(
        "out of memory for the updates that arrived while the swap loaded, which it would undo");
  }
  std::vector<RowChange> changes;
  changes.reserve(copies_.size());
  for (const std::unique_ptr<Copy>& copy : copies_) changes.push_back(copy->change);
  return changes;
}

void UpdateLog::Add(absl::Span<const RowChange> batch) {
  Open* open = open_.Find();
  if (open == nullptr) return;
  const MutexLock lock(open->mutex);
  for (Recording* recording : open->recordings) {
    const absl::Status added = CatchExceptions([&] {
      for (const RowChange& change : batch) recording->Add(change);
      return absl::OkStatus();
    });
    recording->is_whole_ &= added.ok();
  }
}

}  // namespace tbe
