#include "tbe/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tbe {
namespace {

constexpr int64_t kHugePage = 2 << 20;

constexpr int64_t RoundUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

class HugePages final : public Allocator {
 public:
  void* Allocate(int64_t bytes) override {
    if (bytes < kHugePage) return std::aligned_alloc(kAlignment, RoundUp(bytes, kAlignment));

    // mmap aligns only to small pages, so this maps one huge page more and unmaps the ends.
    const int64_t size = RoundUp(bytes, kHugePage);
    void* mapping =
        mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const int64_t head = -reinterpret_cast<intptr_t>(mapping) & (kHugePage - 1);
    char* data = static_cast<char*>(mapping) + head;
    if (head != 0) munmap(mapping, head);
    munmap(data + size, kHugePage - head);
    madvise(data, size, MADV_HUGEPAGE);  // If Linux refuses, the block has small pages.
    return data;
  }

  void Free(void* data, int64_t bytes) override {
    if (bytes < kHugePage) {
      std::free(data);
    } else {
      munmap(data, RoundUp(bytes, kHugePage));
    }
  }
};

}  // namespace

std::shared_ptr<Allocator> HugePageAllocator() { return std::make_shared<HugePages>(); }

absl::StatusOr<Buffer> Buffer::Allocate(int64_t bytes, std::shared_ptr<Allocator> allocator) {
  constexpr int64_t kMaxBytes = int64_t{1} << 60;
  if (bytes < 0)
    return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes, " bytes"));
  Buffer buffer;
  if (bytes == 0) return buffer;
  if (allocator == nullptr) allocator = HugePageAllocator();
  void* data = bytes <= kMaxBytes ? allocator->Allocate(bytes) : nullptr;
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
  }
  buffer.data_.reset(
      static_cast<uint8_t*>(data),
      [allocator = std::move(allocator), bytes](uint8_t* block) { allocator->Free(block, bytes); });
  buffer.size_ = bytes;
  return buffer;
}

}  // namespace tbe
