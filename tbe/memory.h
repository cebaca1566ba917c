// Memory for tables and scratch, and the hook through which a server supplies its own.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace tbe {

// Must be safe to call from several threads.
class Allocator {
 public:
  static constexpr int64_t kAlignment = 256;

  virtual ~Allocator() = default;

  // Memory aligned to kAlignment, or null if there is none. `bytes` is positive.
  virtual void* Allocate(int64_t bytes) = 0;
  virtual void Free(void* data, int64_t bytes) = 0;
};

// Host memory. Large blocks are in transparent huge pages where the kernel grants them: random
// lookups in a large table are otherwise bound by page walks.
std::shared_ptr<Allocator> HugePageAllocator();

// A block of host or GPU memory. Copies share it, and the last one frees it.
class Buffer {
 public:
  Buffer() = default;

  // Uninitialized memory, or ResourceExhausted. A null `allocator` means HugePageAllocator().
  static absl::StatusOr<Buffer> Allocate(int64_t bytes,
                                         std::shared_ptr<Allocator> allocator = nullptr);

  uint8_t* data() const { return data_.get(); }
  int64_t size() const { return size_; }

  // Keeps the memory alive, as Table::owner does.
  std::shared_ptr<const void> owner() const { return data_; }

 private:
  std::shared_ptr<uint8_t> data_;
  int64_t size_ = 0;
};

}  // namespace tbe
