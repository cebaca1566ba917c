// Memory of an engine's device that shows whether anything was written beside it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "tbe/engine.h"

namespace tbe::test {

using Bytes = std::vector<uint8_t>;

// What guards and fresh outputs are filled with. As a float of any type it is finite and not zero.
inline constexpr uint8_t kSentinel = 0xA5;

// Reads of a guard show too: under AddressSanitizer guards are poisoned, and TBE_NO_GUARDS=1 leaves
// them out, so that compute-sanitizer sees where each buffer ends.
class GuardedBuffer {
 public:
  // Starts `shift` bytes after an address that is aligned as an Allocator's. It holds `contents`,
  // or is uninitialized if that is null.
  GuardedBuffer(const Engine& engine, const void* contents, int64_t bytes, int shift = 0);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  // Fails the test if a guard has changed.
  ~GuardedBuffer();

  // Null if it is empty.
  uint8_t* data() const { return bytes_ == 0 ? nullptr : block_.data() + before_; }
  Bytes Read() const;

  // `contents` is as large as the buffer.
  void Write(const Bytes& contents) const;

 private:
  void CheckGuard(int64_t offset, int64_t bytes) const;

  const Engine& engine_;
  int64_t before_;
  int64_t bytes_;
  int64_t after_;
  Buffer block_;
};

// Guards an engine's own memory, which starts dirty unless it is large.
class GuardedAllocator : public Allocator {
 public:
  explicit GuardedAllocator(const Engine& source) : source_(source) {}

  void* Allocate(int64_t bytes) override;
  void Free(void* data, int64_t bytes) override;

 private:
  const Engine& source_;
  std::mutex mutex_;
  std::map<void*, std::unique_ptr<GuardedBuffer>> blocks_;
};

}  // namespace tbe::test
