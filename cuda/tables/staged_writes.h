// StagedWrites copies the writes of an update into pinned memory, where the kernels read them. So a
// GPU whose memory is full can still take an update.
//
// A staged write takes 24 bytes more than it writes, which for narrow rows is several times the
// batch. So a large batch can be staged in rounds, each of which the GPU applies before the next.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "cuda/kernels/kernels.h"
#include "tbe/internal/versions/patch.h"
#include "tbe/memory.h"

namespace tbe::cuda {

// One thread at a time may use it.
class StagedWrites {
 public:
  // A round takes this much pinned memory.
  static constexpr int64_t kRoundBytes = 16 << 20;

  explicit StagedWrites(int device) : device_(device) {}

  // Begins an update. The writes stay as they are until all have been staged.
  void Begin(std::vector<const Writes*> writes);

  // Goes back to the update's first write.
  void Rewind();

  // These two replace what was staged before, which the GPU must be done with.
  absl::Status StageRound();
  absl::Status StageRest();

  bool all_are_staged() const { return bytes_left_ == 0; }
  const ScatterPiece* pieces() const { return reinterpret_cast<ScatterPiece*>(pinned_.data()); }
  int64_t piece_count() const { return piece_count_; }

  // Frees the memory of a large update. That waits for the whole GPU, so a round's is kept.
  void End();

 private:
  absl::Status Stage(int64_t most_bytes);

  const int device_;
  std::vector<const Writes*> tables_;
  size_t table_ = 0;                      // This table has the next write to stage.
  std::optional<Writes::Iterator> next_;  // This is that write, or none for the table's first.
  int64_t bytes_left_ = 0;

  Buffer pinned_;  // It has the pieces at its start, and their bytes at its end.
  int64_t piece_count_ = 0;
};

}  // namespace tbe::cuda
