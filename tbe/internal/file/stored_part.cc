#include "tbe/internal/file/stored_part.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "crc32c/crc32c.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/status_macros.h"

namespace tbe {

// Checksums cover whole chunks, so a chunk of which only some rows are wanted is read into a buffer
// first.
absl::Status StoredPart::Read(int64_t first, int64_t count, uint8_t* out) const {
  const int64_t size = tensor.bytes / tensor.shape[0];
  const int64_t step = RowsPerPiece(size);
  std::vector<uint8_t> whole;
  for (int64_t begin = first / step * step; begin < first + count; begin += step) {
    const int64_t end = std::min(begin + step, tensor.shape[0]);
    const int64_t from = std::max(begin, first);
    const int64_t to = std::min(end, first + count);
    uint8_t* place = out + (from - first) * size;
    const bool wants_all = from == begin && to == end;
    if (!wants_all) whole.resize((end - begin) * size);
    uint8_t* chunk = wants_all ? place : whole.data();
    TBE_RETURN_IF_ERROR(tensor.Read(begin * size, (end - begin) * size, chunk));
    TBE_RETURN_IF_ERROR(verify ? VerifyChunk(begin, end, chunk) : tensor.file->CheckUnchanged());
    if (!wants_all) std::copy_n(&whole[(from - begin) * size], (to - from) * size, place);
  }
  return absl::OkStatus();
}

absl::Status StoredPart::VerifyChunk(int64_t begin, int64_t end, const uint8_t* rows) const {
  const int64_t size = tensor.bytes / tensor.shape[0];
  const size_t digits = begin / RowsPerPiece(size) * kChecksumDigits;
  const std::string checksum = EncodeChecksum(crc32c::Crc32c(rows, (end - begin) * size));
  if (checksums.compare(digits, kChecksumDigits, checksum) == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it is damaged: ", is_remap ? "remap entries " : "rows ",
                                          begin, " to ", end - 1, " of table ", Quoted(table_name),
                                          " do not match their checksum"));
}

absl::Status FileRows::operator()(int64_t first, int64_t count, uint8_t* out) const {
  return Within(part->Read(first, count, out), quoted_path);
}

}  // namespace tbe
