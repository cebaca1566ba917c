#include "tbe/internal/convert/checkpoint_tensor.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/strings/str_join.h"
#include "tbe/cancel.h"
#include "tbe/file/convert.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using Part = CheckpointTensor::Part;
using Parts = std::vector<const Part*>;

std::string InBrackets(const std::vector<int64_t>& index) {
  return absl::StrCat("[", absl::StrJoin(index, ", "), "]");
}

// Checks that exactly one of `parts` has each element whose index begins with `index`. All of them
// contain that beginning, and none is empty. It cuts the next dimension wherever a part begins or
// ends, and checks each stretch between two cuts.
absl::Status CheckCover(const std::vector<int64_t>& shape, Parts parts,
                        std::vector<int64_t> index) {
  const size_t dim = index.size();
  if (parts.empty()) {
    index.resize(shape.size());
    return InvalidArgument("its parts leave a gap at ", InBrackets(index), " of ",
                           InBrackets(shape),
                           ". A shard is missing, or a rank had several parts of it, of which "
                           "PyTorch keeps only one in a safetensors file");
  }
  if (dim == shape.size()) {
    if (parts.size() == 1) return absl::OkStatus();
    return InvalidArgument("its parts in ", Quoted(parts[0]->path), " and ", Quoted(parts[1]->path),
                           " overlap at ", InBrackets(index),
                           ". One of them may be left from another checkpoint");
  }
  const auto end_of = [&](const Part* part) { return part->begin[dim] + part->shape[dim]; };
  std::set<int64_t> cuts = {0};
  for (const Part* part : parts) cuts.insert({part->begin[dim], end_of(part)});
  cuts.erase(shape[dim]);
  std::stable_sort(parts.begin(), parts.end(),
                   [&](const Part* a, const Part* b) { return a->begin[dim] < b->begin[dim]; });
  index.push_back(0);
  Parts here;
  auto next = parts.begin();
  for (const int64_t cut : cuts) {
    const auto has_ended = [&](const Part* part) { return end_of(part) <= cut; };
    here.erase(std::remove_if(here.begin(), here.end(), has_ended), here.end());
    for (; next != parts.end() && (*next)->begin[dim] == cut; ++next) here.push_back(*next);
    index.back() = cut;
    TBE_RETURN_IF_ERROR(CheckCover(shape, here, index));
  }
  return absl::OkStatus();
}

bool IsEmpty(const std::vector<int64_t>& shape) {
  return std::find(shape.begin(), shape.end(), 0) != shape.end();
}

absl::Status CheckFits(const Part& part, const TensorInfo& whole) {
  const size_t rank = whole.shape.size();
  bool fits = part.dtype == whole.dtype && part.shape.size() == rank && part.begin.size() == rank;
  for (size_t i = 0; fits && i < rank && !IsEmpty(part.shape); ++i) {
    fits = part.begin[i] >= 0 && part.shape[i] <= whole.shape[i] - part.begin[i];
  }
  if (fits) return absl::OkStatus();
  return InvalidArgument("its part in ", Quoted(part.path), " is ", part.Describe(), " at ",
                         InBrackets(part.begin), ", which is no part of ", whole.Describe());
}

// Copies what `part` has of `count` rows, from row `first` on, to its place in `rows`. A part that
// has only some columns passes through `scratch`, which is as large as `rows`.
absl::Status CopyRows(const Part& part, int64_t first, int64_t count, int64_t row_bytes,
                      uint8_t* rows, uint8_t* scratch) {
  const int64_t from = std::max(first, part.begin[0]);
  const int64_t shared = std::min(first + count, part.begin[0] + part.shape[0]) - from;
  if (shared <= 0) return absl::OkStatus();
  const int64_t width = part.bytes / part.shape[0];
  uint8_t* to = rows + (from - first) * row_bytes;
  const int64_t offset = (from - part.begin[0]) * width;
  if (width == row_bytes) return part.Read(offset, shared * width, to);
  TBE_RETURN_IF_ERROR(part.Read(offset, shared * width, scratch));
  to += part.begin[1] * (width / part.shape[1]);
  for (int64_t i = 0; i < shared; ++i) std::memcpy(to + i * row_bytes, scratch + i * width, width);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckpointTensor::Join() {
  if (shape.size() > kMaxTensorRank) {  // This bounds the depth of CheckCover's recursion.
    return InvalidArgument("its rank of ", shape.size(), " is past the limit of ", kMaxTensorRank);
  }
  TBE_RETURN_IF_ERROR(CheckCancelled());
  for (const Part& part : parts) TBE_RETURN_IF_ERROR(CheckFits(part, *this));
  const auto is_empty = [](const Part& part) { return IsEmpty(part.shape); };
  parts.erase(std::remove_if(parts.begin(), parts.end(), is_empty), parts.end());
  bytes = 0;
  Parts all;
  for (const Part& part : parts) {
    all.push_back(&part);
    bytes += part.bytes;
  }
  return IsEmpty(shape) ? absl::OkStatus() : CheckCover(shape, all, {});
}

bool CheckpointTensor::IsCutByColumns() const {
  return std::any_of(parts.begin(), parts.end(),
                     [&](const Part& part) { return part.shape[1] != shape[1]; });
}

absl::Status CheckpointTensor::ReadRows(
    int64_t first, int64_t count,
    absl::FunctionRef<absl::Status(int64_t, int64_t, const uint8_t*)> take) const {
  constexpr int64_t kBytesAtATime = 1 << 17;
  if (count == 0) return absl::OkStatus();
  Parts needed;
  for (const Part& part : parts) {
    if (part.begin[0] < first + count && part.begin[0] + part.shape[0] > first) {
      needed.push_back(&part);
    }
  }
  if (needed.empty()) return InvalidArgument("tensor ", Quoted(name), " is listed without parts");
  const int64_t row_bytes = bytes / shape[0];
  const int64_t step = std::clamp<int64_t>(kBytesAtATime / row_bytes, 1, count);
  const int64_t size = step * row_bytes;
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(needed.size() == 1 ? size : 2 * size));
  for (int64_t row = first; row < first + count; row += step) {
    const int64_t rows = std::min(step, first + count - row);
    for (const Part* part : needed) {
      TBE_RETURN_IF_ERROR(
          Within(CopyRows(*part, row, rows, row_bytes, buffer.data(), buffer.data() + size),
                 Quoted(part->path)));
    }
    TBE_RETURN_IF_ERROR(take(row, rows, buffer.data()));
  }
  for (const Part* part : needed) {
    TBE_RETURN_IF_ERROR(Within(part->file->CheckUnchanged(), Quoted(part->path)));
  }
  return absl::OkStatus();
}

}  // namespace tbe
