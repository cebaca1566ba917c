#include "tbe/internal/rows/row_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

#include "tbe/layout.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr int kMaxShards = 32;
constexpr int64_t kLeastShardBytes = 256 << 10;
constexpr int kKeyBytes = sizeof(uint64_t);

// A slot of the index holds the top bits of a key's hash, and below them the position of its entry.
// A position counts all the bytes that the ring has ever taken, so it also tells the entry's age.
constexpr int kPositionBits = 54;
constexpr uint64_t kPositionMask = (uint64_t{1} << kPositionBits) - 1;
struct alignas(64) Bucket {
  uint64_t slots[8];
};

struct HashedRow {
  uint64_t hash;
  RowCache::Row* row;
};

}  // namespace

// A Shard is an independent part of the cache, with its own lock, index and ring. Each entry of the
// ring is a key followed by a row. Callers hold mutex() for every method but PrefetchBucket.
class alignas(64) RowCache::Shard {
 public:
  Shard(uint8_t* memory, int64_t bytes, int64_t typical_row_bytes) {
    constexpr int kEntriesPerBucket = 5;  // With so few, a bucket seldom overflows.
    const int64_t per_bucket = sizeof(Bucket) + kEntriesPerBucket * (kKeyBytes + typical_row_bytes);
    bucket_count_ = std::clamp<int64_t>(bytes / per_bucket, 1, UINT32_MAX);
    buckets_ = reinterpret_cast<Bucket*>(memory);
    std::fill_n(buckets_, bucket_count_, Bucket{});
    ring_ = memory + bucket_count_ * sizeof(Bucket);
    ring_bytes_ = bytes - bucket_count_ * sizeof(Bucket);
    // Positions start at two laps, so that an unused slot seems to point to an overwritten entry.
    lap_start_ = head_ = 2 * ring_bytes_;
  }

  std::mutex& mutex() { return mutex_; }

  void PrefetchBucket(uint64_t hash) const { __builtin_prefetch(&BucketOf(hash)); }

  void PrefetchEntry(uint64_t hash) const {
    for (const uint64_t slot : BucketOf(hash).slots) {
      if (!MayHold(slot, hash)) continue;
      __builtin_prefetch(EntryOf(slot));
      __builtin_prefetch(EntryOf(slot) + 64);
    }
  }

  void Find(uint64_t hash, Row& row) {
    uint64_t* slot = SlotOf(hash, row.key);
    if (slot == nullptr) return;
    std::memcpy(row.data, EntryOf(*slot) + kKeyBytes, row.bytes);
    row.found = true;
    if (AgeOf(*slot) > ring_bytes_ / 4 * 3) Append(hash, row, *slot);
  }

  void Insert(uint64_t hash, const Row& row) {
    if (static_cast<uint64_t>(row.bytes) > ring_bytes_ / 4 || SlotOf(hash, row.key) != nullptr)
      return;
    auto& slots = BucketOf(hash).slots;
    Append(hash, row, *std::max_element(slots, std::end(slots), [this](uint64_t a, uint64_t b) {
             return AgeOf(a) < AgeOf(b);
           }));
  }

 private:
  Bucket& BucketOf(uint64_t hash) const {
    return buckets_[(static_cast<uint32_t>(hash) * bucket_count_) >> 32];
  }

  uint64_t AgeOf(uint64_t slot) const { return head_ - (slot & kPositionMask); }

  bool MayHold(uint64_t slot, uint64_t hash) const {
    return (slot ^ hash) <= kPositionMask && AgeOf(slot) <= ring_bytes_;
  }

  const uint8_t* EntryOf(uint64_t slot) const {
    const uint64_t position = slot & kPositionMask;
    return ring_ + (position + (position < lap_start_ ? ring_bytes_ : 0) - lap_start_);
  }

  uint64_t* SlotOf(uint64_t hash, uint64_t key) const {
    for (uint64_t& slot : BucketOf(hash).slots) {
      if (MayHold(slot, hash) && std::memcmp(EntryOf(slot), &key, kKeyBytes) == 0) return &slot;
    }
    return nullptr;
  }

  void Append(uint64_t hash, const Row& row, uint64_t& slot) {
    const uint64_t bytes = kKeyBytes + row.bytes;
    if (head_ + bytes > lap_start_ + ring_bytes_) head_ = lap_start_ += ring_bytes_;
    uint8_t* entry = ring_ + (head_ - lap_start_);
    std::memcpy(entry, &row.key, kKeyBytes);
    std::memcpy(entry + kKeyBytes, row.data, row.bytes);
    slot = (hash & ~kPositionMask) | head_;
    head_ += bytes;
  }

  std::mutex mutex_;
  Bucket* buckets_;  // The buckets are guarded by mutex_.
  uint64_t bucket_count_;
  uint8_t* ring_;  // The ring's bytes are guarded by mutex_.
  uint64_t ring_bytes_;
  uint64_t head_;       // This is the position of the next entry. Guarded by mutex_.
  uint64_t lap_start_;  // This is the position of the ring's first byte. Guarded by mutex_.
};

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(int64_t bytes, int64_t typical_row_bytes,
                                                           std::shared_ptr<Allocator> allocator) {
  if (bytes < 256) return nullptr;
  std::unique_ptr<RowCache> cache(new RowCache);
  TBE_ASSIGN_OR_RETURN(cache->memory_, Buffer::Allocate(bytes, std::move(allocator)));
  const int shards = std::clamp<int64_t>(bytes / kLeastShardBytes, 1, kMaxShards);
  const int64_t each = bytes / shards / sizeof(Bucket) * sizeof(Bucket);
  for (int i = 0; i < shards; ++i) {
    cache->shards_.push_back(
        std::make_shared<Shard>(cache->memory_.data() + i * each, each, typical_row_bytes));
  }
  return cache;
}

template <typename Visit>
void RowCache::ForEachNotFound(absl::Span<Row> rows, const Visit& visit) {
  const size_t count = shards_.size();
  const auto shard_of = [count](uint64_t hash) { return ((hash >> 32) & 0xFFFF) * count >> 16; };
  std::array<size_t, kMaxShards + 1> begins = {};
  for (const Row& row : rows) begins[shard_of(HashOfId(row.key)) + 1] += row.found ? 0 : 1;
  std::partial_sum(begins.begin(), begins.end(), begins.begin());
  std::vector<HashedRow> sorted(begins.back());
  if (sorted.empty()) return;
  auto ends = begins;
  for (Row& row : rows) {
    const uint64_t hash = HashOfId(row.key);
    if (!row.found) sorted[ends[shard_of(hash)]++] = {hash, &row};
  }

  // Threads start at different shards, so that they do not queue behind one another.
  const size_t start = shard_of(HashOfId(reinterpret_cast<intptr_t>(sorted.data())));
  for (size_t turn = 0; turn < count; ++turn) {
    constexpr size_t kRowsPerLock = 64;
    const size_t number = (start + turn) % count;
    Shard& shard = *shards_[number];
    for (size_t first = begins[number]; first < ends[number]; first += kRowsPerLock) {
      const absl::Span<const HashedRow> some(&sorted[first],
                                             std::min(kRowsPerLock, ends[number] - first));
      for (const HashedRow& one : some) shard.PrefetchBucket(one.hash);
      const std::lock_guard lock(shard.mutex());
      for (const HashedRow& one : some) shard.PrefetchEntry(one.hash);
      for (const HashedRow& one : some) visit(shard, one.hash, *one.row);
    }
  }
}

void RowCache::Find(absl::Span<Row> rows) {
  ForEachNotFound(rows, [](Shard& shard, uint64_t hash, Row& row) { shard.Find(hash, row); });
}

void RowCache::Insert(absl::Span<Row> rows) {
  ForEachNotFound(rows, [](Shard& shard, uint64_t hash, Row& row) { shard.Insert(hash, row); });
}

}  // namespace tbe
