#include "tbe/internal/disk/disk_reader.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/internal/disk/block_reader.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/timed_condition.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Neighbouring blocks share a read up to the first size. An extent is cut at multiples of the
// second, so that a long one is read by several reads at once and needs no large buffer.
constexpr int64_t kMaxJoinedBytes = 16 << 10;
constexpr int64_t kMaxReadBytes = 256 << 10;

// A file has at most this many threads, with a ring each or without.
constexpr int kMaxRingThreads = 8;
constexpr int kMaxPlainThreads = 64;

// A ring costs a few microseconds of its thread for each read, which would limit a fast disk. So a
// call gets another ring for each so many reads.
constexpr size_t kReadsPerRing = 2048;

constexpr int64_t RoundDown(int64_t value, int64_t unit) { return value / unit * unit; }

// A Job is one call of DiskReader::Read. The threads that work on it share it with the caller.
class Job final : public ReadQueue {
 public:
  explicit Job(absl::Span<const Extent> extents) {
    extents_.reserve(extents.size());
    for (Extent rest : extents) {
      while (rest.bytes != 0) {
        const int64_t bytes = std::min(rest.bytes, kMaxReadBytes - rest.offset % kMaxReadBytes);
        Add({rest.offset, bytes, rest.out});
        rest = {rest.offset + bytes, rest.bytes - bytes, rest.out + bytes};
      }
    }
  }

  size_t read_count() const { return reads_.size(); }

  // Each of the reader's threads calls this. It does not throw.
  void Work(const OpenFile& file, bool with_ring) {
    if (next_ >= reads_.size()) return;
    absl::Status status = CatchExceptions([&] {
      thread_local BlockReader reader;
      if (absl::Status ring = with_ring ? reader.UseRing() : absl::OkStatus(); !ring.ok()) {
        file.StopUsingRings();
        return ring;
      }
      return reader.Run(file.descriptor(), max_bytes_, *this);
    });
    if (status.ok() && (delivered_ != reads_.size() || is_checked_.exchange(true))) return;
    // A change of the file also explains a read that has failed.
    absl::Status verdict = CatchExceptions([&] { return file.CheckUnchanged(); });
    verdict.Update(std::move(status));
    End(std::move(verdict));
  }

  // Ends the job, unless it has ended already. No byte is delivered afterwards.
  void End(absl::Status status) {
    next_ = reads_.size();
    const std::lock_guard lock(mutex_);
    if (!std::exchange(has_ended_, true)) status_ = std::move(status);
    ended_.NotifyAll();
  }

  // The caller of DiskReader::Read calls this once, and takes the status.
  absl::Status Wait(Clock::time_point deadline) {
    constexpr std::chrono::milliseconds kCancelPeriod(5);
    while (true) {
      const bool can_be_cancelled = ScopedCancellation::current() != nullptr;
      const auto until =
          can_be_cancelled ? std::min(deadline, Clock::now() + kCancelPeriod) : deadline;
      if (std::unique_lock lock(mutex_);
          ended_.WaitUntil(lock, until, [&] { return has_ended_; })) {
        return std::exchange(status_, {});
      }
      TBE_RETURN_IF_ERROR(CheckCancelled());
      if (Clock::now() < deadline) continue;
      return absl::DeadlineExceededError(absl::StrCat("the disk finished only ", delivered_.load(),
                                                      " of ", reads_.size(),
                                                      " reads within the deadline"));
    }
  }

  const BlockRead* Next() override {
    const size_t number = next_++;
    return number < reads_.size() ? &reads_[number] : nullptr;
  }

  void Deliver(const BlockRead& read, const uint8_t* bytes) override {
    const std::lock_guard lock(mutex_);
    if (has_ended_) return;
    for (size_t i = read.first_extent; i < read.end_extent; ++i) {
      const Extent& extent = extents_[i];
      std::memcpy(extent.out, bytes + (extent.offset - read.offset), extent.bytes);
    }
    ++delivered_;
  }

 private:
  void Add(const Extent& extent) {
    const int64_t begin = RoundDown(extent.offset, kBlockBytes);
    const int64_t end = RoundDown(extent.offset + extent.bytes + kBlockBytes - 1, kBlockBytes);
    const auto joins = [&](const BlockRead& last) {
      return begin >= last.offset && begin <= last.offset + last.bytes &&
             end - last.offset <= std::max<int64_t>(last.bytes, kMaxJoinedBytes);
    };
    if (reads_.empty() || !joins(reads_.back()))
      reads_.push_back({begin, 0, 0, extents_.size(), 0});
    extents_.push_back(extent);
    BlockRead& read = reads_.back();
    read.bytes = std::max(read.bytes, static_cast<int32_t>(end - read.offset));
    read.needed =
        std::max(read.needed, static_cast<int32_t>(extent.offset + extent.bytes - read.offset));
    read.end_extent = extents_.size();
    max_bytes_ = std::max<int64_t>(max_bytes_, read.bytes);
  }

  // These three do not change once the job has been made.
  std::vector<Extent> extents_;
  std::vector<BlockRead> reads_;
  int64_t max_bytes_ = 0;

  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> delivered_ = 0;
  std::atomic<bool> is_checked_ = false;  // A thread has taken on the last check of the file.

  std::mutex mutex_;
  TimedCondition ended_;
  bool has_ended_ = false;  // Guarded by mutex_.
  absl::Status status_;     // Guarded by mutex_.
};

}  // namespace

absl::Status DiskReader::Read(absl::Span<const Extent> extents, Clock::time_point deadline) const {
  const auto job = std::make_shared<Job>(extents);
  const size_t reads = job->read_count();
  if (reads == 0) return absl::OkStatus();
  const bool has_rings = file_->takes_io_uring();
  const int max_threads = has_rings ? kMaxRingThreads : kMaxPlainThreads;
  TaskPool& threads =
      (has_rings ? ring_threads_ : plain_threads_).Get([&](const TaskPool* /*inherited*/) {
        return std::make_unique<TaskPool>(max_threads);
      });
  const size_t helpers = has_rings ? std::min<size_t>(reads / kReadsPerRing + 1, max_threads / 2)
                                   : std::min<size_t>(reads, max_threads);

  const absl::Cleanup give_up = [&] { job->End(absl::CancelledError()); };
  for (size_t i = 0; i < helpers; ++i) {
    // While the disk hangs, tasks pile up in the queue, and must not keep their jobs' memory.
    threads.Submit([file = file_, has_rings, wanted = std::weak_ptr(job)] {
      if (const std::shared_ptr<Job> still_wanted = wanted.lock())
        still_wanted->Work(*file, has_rings);
    });
  }
  absl::Status status = job->Wait(deadline);
  if (status.ok() || has_rings == file_->takes_io_uring()) return status;
  job->End(absl::CancelledError());
  return Read(extents, deadline);
}

}  // namespace tbe
