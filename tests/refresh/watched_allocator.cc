#include "tests/refresh/watched_allocator.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "tests/support/status.h"

namespace tbe::test {
namespace {

int64_t ChunkBytes(const Engine& source) { return source.gpu() ? 32 << 20 : 0; }

// Without operator new, which a test may have set to fail, as Free must not throw.
void Scribble(const Engine& source, void* data, int64_t bytes) {
  static const auto kJunk = [] {
    std::array<uint8_t, 1 << 18> junk;
    junk.fill(0x5A);
    return junk;
  }();
  for (int64_t at = 0; at < bytes; at += kJunk.size()) {
    EXPECT_OK(source.Copy(static_cast<uint8_t*>(data) + at, kJunk.data(),
                          std::min<int64_t>(kJunk.size(), bytes - at)));
  }
}

}  // namespace

WatchedAllocator::WatchedAllocator(Device device) : source_(MemoryOf(device)) {
  chunks_.push_back(Must(source_.Allocate(ChunkBytes(source_))));
}

WatchedAllocator::~WatchedAllocator() {
  if (source_.gpu()) return;
  for (const Buffer& chunk : chunks_) ASAN_UNPOISON_MEMORY_REGION(chunk.data(), chunk.size());
}

void* WatchedAllocator::Allocate(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (successes_left_-- == 0) return nullptr;
  if (used_of_chunk_ + bytes > chunks_.back().size()) {
    absl::StatusOr<Buffer> chunk = source_.Allocate(std::max(bytes, ChunkBytes(source_)));
    if (!chunk.ok()) return nullptr;
    chunks_.push_back(*std::move(chunk));
    used_of_chunk_ = 0;
  }
  uint8_t* data = chunks_.back().data() + used_of_chunk_;
  used_of_chunk_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  Scribble(source_, data, bytes);
  blocks_[data] = bytes;
  return data;
}

void WatchedAllocator::Free(void* data, int64_t bytes) {
  Scribble(source_, data, bytes);
  if (!source_.gpu()) ASAN_POISON_MEMORY_REGION(data, bytes);
  const std::lock_guard lock(mutex_);
  const auto block = blocks_.extract(static_cast<const uint8_t*>(data));
  EXPECT_TRUE(!block.empty() && block.mapped() == bytes) << "freed a block that is not allocated";
}

bool WatchedAllocator::Holds(const void* address) const {
  const auto* byte = static_cast<const uint8_t*>(address);
  const std::lock_guard lock(mutex_);
  const auto after = blocks_.upper_bound(byte);
  return after != blocks_.begin() && byte < std::prev(after)->first + std::prev(after)->second;
}

int64_t WatchedAllocator::live_bytes() const {
  const std::lock_guard lock(mutex_);
  int64_t total = 0;
  for (const auto& [data, bytes] : blocks_) total += bytes;
  return total;
}

void WatchedAllocator::FailAfter(int successes) {
  const std::lock_guard lock(mutex_);
  successes_left_ = successes;
}

bool WatchedAllocator::StopFailing() {
  const std::lock_guard lock(mutex_);
  return std::exchange(successes_left_, INT64_MAX) < 0;
}

}  // namespace tbe::test
