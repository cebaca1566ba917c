#include "tbe/internal/versions/batch_vector.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace tbe {

void DeleteAndRelease(void* block, size_t bytes) {
  // Smaller blocks keep their pages, so that reusing them is quick.
  constexpr size_t kLargeBytes = 2 << 20;
  if (bytes >= kLargeBytes) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t head = -reinterpret_cast<uintptr_t>(block) & (page - 1);
    madvise(static_cast<char*>(block) + head, (bytes - head) / page * page, MADV_DONTNEED);
  }
  operator delete(block);
}

}  // namespace tbe
