// This file declares Allocator, through which a server can supply the memory for tables and scratch
// space, and Buffer, which owns a block of such memory.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace tbe {

// An Allocator hands out host memory or GPU memory, depending on the option in which you pass it.
// The library may call it from several threads at once, so it must be thread-safe. The library
// keeps it alive until all its blocks have been freed.
class Allocator {
 public:
  static constexpr int64_t kAlignment = 256;

  virtual ~Allocator() = default;

  // Returns memory that is aligned to kAlignment, or null if there is not enough. `bytes` is always
  // positive.
  virtual void* Allocate(int64_t bytes) = 0;

  // Frees a block that Allocate has returned. `bytes` is the size that was asked for.
  virtual void Free(void* data, int64_t bytes) = 0;
};

// Returns the default allocator of host memory. It asks Linux to put large blocks in transparent
// huge pages. With small pages, random lookups in a large table spend most of their time on
// translating addresses.
std::shared_ptr<Allocator> HugePageAllocator();

// A Buffer owns a block of host memory or GPU memory. Its copies share the block, and the last of
// them frees it, on whichever thread destroys that copy.
class Buffer {
 public:
  Buffer() = default;

  // Returns uninitialized memory. It fails with ResourceExhausted if there is not enough, and with
  // InvalidArgument if `bytes` is negative. A null `allocator` means HugePageAllocator().
  static absl::StatusOr<Buffer> Allocate(int64_t bytes,
                                         std::shared_ptr<Allocator> allocator = nullptr);

  uint8_t* data() const { return data_.get(); }
  int64_t size() const { return size_; }

  // Returns a pointer that keeps the block alive. Store it in Table::owner if the block holds that
  // table's rows.
  std::shared_ptr<const void> owner() const { return data_; }

 private:
  std::shared_ptr<uint8_t> data_;
  int64_t size_ = 0;
};

}  // namespace tbe
