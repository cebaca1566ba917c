#include "tests/support/guarded_buffer.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>

#include "tests/support/status.h"

namespace tbe::test {
namespace {

int64_t GuardBytes() { return std::getenv("TBE_NO_GUARDS") != nullptr ? 0 : 1024; }

}  // namespace

GuardedBuffer::GuardedBuffer(const Engine& engine, const void* contents, int64_t bytes, int shift)
    : engine_(engine),
      before_(GuardBytes() + shift),
      bytes_(bytes),
      after_(GuardBytes()),
      block_(Must(engine.Allocate(before_ + bytes + after_))) {
  const auto write = [&](int64_t offset, const void* from, int64_t count) {
    if (from != nullptr && count != 0) Must(engine.Copy(block_.data() + offset, from, count));
  };
  const Bytes guard(before_, kSentinel);
  write(0, guard.data(), before_);
  write(before_, contents, bytes);
  write(before_ + bytes, guard.data(), after_);
  if (engine.gpu()) return;
  ASAN_POISON_MEMORY_REGION(block_.data(), before_);
  ASAN_POISON_MEMORY_REGION(block_.data() + before_ + bytes, after_);
}

GuardedBuffer::~GuardedBuffer() {
  if (!engine_.gpu()) ASAN_UNPOISON_MEMORY_REGION(block_.data(), block_.size());
  CheckGuard(0, before_);
  CheckGuard(before_ + bytes_, after_);
}

void GuardedBuffer::CheckGuard(int64_t offset, int64_t bytes) const {
  if (bytes == 0) return;
  Bytes guard(bytes);
  ASSERT_OK(engine_.Copy(guard.data(), block_.data() + offset, bytes));
  const auto changed =
      std::find_if(guard.begin(), guard.end(), [](uint8_t byte) { return byte != kSentinel; });
  if (changed == guard.end()) return;
  ADD_FAILURE() << "byte " << offset + (changed - guard.begin()) - before_ << " of a buffer of "
                << bytes_ << " bytes was written";
}

Bytes GuardedBuffer::Read() const {
  Bytes contents(bytes_);
  if (bytes_ != 0) Must(engine_.Copy(contents.data(), data(), bytes_));
  return contents;
}

void GuardedBuffer::Write(const Bytes& contents) const {
  ASSERT_EQ(static_cast<int64_t>(contents.size()), bytes_);
  if (bytes_ != 0) Must(engine_.Copy(data(), contents.data(), bytes_));
}

void* GuardedAllocator::Allocate(int64_t bytes) {
  const Bytes dirt(bytes <= (4 << 20) ? bytes : 0, kSentinel);
  auto block =
      std::make_unique<GuardedBuffer>(source_, dirt.empty() ? nullptr : dirt.data(), bytes);
  void* data = block->data();
  const std::lock_guard lock(mutex_);
  blocks_[data] = std::move(block);
  return data;
}

void GuardedAllocator::Free(void* data, int64_t /*bytes*/) {
  const std::lock_guard lock(mutex_);
  EXPECT_TRUE(blocks_.erase(data) == 1) << "freed a block that is not allocated";
}

}  // namespace tbe::test
