#include "cuda/tables/staged_writes.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/runtime.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

constexpr int kPieceBytes = ScatterPiece::kMaxBytes;

int64_t InWholeWords(int64_t bytes) { return (bytes + 3) / 4 * 4; }

int64_t StagedBytes(const Write& write) {
  const int64_t pieces = (write.bytes + kPieceBytes - 1) / kPieceBytes;
  return pieces * int64_t{sizeof(ScatterPiece)} + InWholeWords(write.bytes);
}

}  // namespace

void StagedWrites::Begin(std::vector<const Writes*> writes) {
  tables_ = std::move(writes);
  Rewind();
}

void StagedWrites::Rewind() {
  table_ = 0;
  next_.reset();
  piece_count_ = 0;
  bytes_left_ = 0;
  for (const Writes* of_table : tables_) {
    for (const Write& write : *of_table) bytes_left_ += StagedBytes(write);
  }
}

absl::Status StagedWrites::StageRound() { return Stage(kRoundBytes); }
absl::Status StagedWrites::StageRest() { return Stage(bytes_left_); }

absl::Status StagedWrites::Stage(int64_t most_bytes) {
  int64_t room = std::min(bytes_left_, most_bytes);
  TBE_RETURN_IF_ERROR(
      Within(Reserve(pinned_, room, PinnedAllocator(device_)), "pinned memory for the batch"));
  auto* const pieces = reinterpret_cast<ScatterPiece*>(pinned_.data());
  uint8_t* bytes = pinned_.data() + room;
  piece_count_ = 0;
  for (; table_ < tables_.size(); ++table_, next_.reset()) {
    if (!next_) next_ = tables_[table_]->begin();
    for (const Writes::Iterator end = tables_[table_]->end(); *next_ != end; ++*next_) {
      const Write write = **next_;
      const int64_t size = StagedBytes(write);
      if (size > room) return absl::OkStatus();
      room -= size;
      bytes_left_ -= size;
      bytes -= InWholeWords(write.bytes);
      std::memcpy(bytes, write.from, write.bytes);
      for (int at = 0; at < write.bytes; at += kPieceBytes) {
        pieces[piece_count_++] = {write.to + at, bytes + at,
                                  std::min(write.bytes - at, kPieceBytes)};
      }
    }
  }
  return absl::OkStatus();
}

void StagedWrites::End() {
  if (pinned_.size() > 2 * kRoundBytes) pinned_ = {};
}

}  // namespace tbe::cuda
