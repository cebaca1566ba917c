#include "tests/support/operator_new.h"

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

std::atomic<int64_t> count = 0;
thread_local int64_t successes_left = INT64_MAX;

}  // namespace

int64_t tbe::test::AllocationCount() { return count; }
void tbe::test::FailNewAfter(int successes) { successes_left = successes; }
bool tbe::test::StopFailingNew() { return std::exchange(successes_left, INT64_MAX) < 0; }

// The other forms call these, unless a sanitizer has put its own in their place.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return successes_left-- == 0 ? nullptr : std::malloc(bytes == 0 ? 1 : bytes);
}

void* operator new(std::size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
