// This file defines BatchVector, the vector for the working arrays of an update. It returns the
// memory of a large array to the system, so that one large update does not enlarge the process for
// good.
#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace tbe {

// Frees a block from operator new. If it is large, its pages leave the process first: malloc keeps
// freed blocks of up to 32 MiB for itself, and some allocators keep those of any size.
void DeleteAndRelease(void* block, size_t bytes);

// A ReleasingAllocator is a standard allocator that frees its blocks with DeleteAndRelease.
template <typename T>
struct ReleasingAllocator {
  static_assert(alignof(T) <= alignof(std::max_align_t));
  using value_type = T;

  ReleasingAllocator() = default;
  template <typename U>
  explicit ReleasingAllocator(const ReleasingAllocator<U>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { DeleteAndRelease(block, count * sizeof(T)); }

  bool operator==(const ReleasingAllocator& /*other*/) const { return true; }
  bool operator!=(const ReleasingAllocator& /*other*/) const { return false; }
};

template <typename T>
using BatchVector = std::vector<T, ReleasingAllocator<T>>;

}  // namespace tbe
