#include "cli/request_file.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>

#include "absl/strings/match.h"
#include "quant/scalar.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr absl::string_view kKeys[] = {"indices", "offsets", "lengths", "weights"};

absl::StatusOr<IndexSpan> ReadList(const FileTensor* tensor, RequestFile& file,
                                   std::optional<int64_t> too_large = std::nullopt) {
  if (tensor == nullptr) return IndexSpan();
  if (!tensor->HoldsIntegers() || tensor->shape.size() != 1) {
    return InvalidArgument(tensor->name, " is ", tensor->Describe(),
                           ", not 1-D I32 or I64, or another type of integer");
  }
  if (tensor->shape[0] > kMaxIds) {
    return InvalidArgument(tensor->name, " has more values than the limit of ", kMaxIds);
  }
  TBE_ASSIGN_OR_RETURN(const Integers list, tensor->ReadIntegers(too_large));
  file.buffers.push_back(list.buffer);
  return list.values;
}

// Returns a function that reads element `i` of an array of `dtype`, or null if that is no float.
std::function<float(const uint8_t* array, int64_t i)> WeightLoader(absl::string_view dtype) {
  if (const std::optional<FloatType> type = FloatTypeOf(dtype)) {
    return [type](auto* array, int64_t i) { return LoadFloat(*type, array, i); };
  }
  if (dtype == "F64") {
    return [](auto* array, int64_t i) { return reinterpret_cast<const double*>(array)[i]; };
  }
  if (dtype == "F8_E5M2") return [](auto* array, int64_t i) { return HalfToFloat(array[i] << 8); };
  if (dtype != "F8_E4M3") return nullptr;
  return
      [](auto* array, int64_t i) { return (array[i] & 0x7F) == 0x7F ? NAN : Fp8ToFloat(array[i]); };
}

absl::StatusOr<const float*> ReadWeights(const FileTensor& tensor, RequestFile& file) {
  const int64_t ids = file.request.indices.size;
  const auto load = WeightLoader(tensor.dtype);
  if (load == nullptr || tensor.shape != std::vector<int64_t>{ids}) {
    return InvalidArgument("weights is ", tensor.Describe(), ", not a float for each of the ", ids,
                           " ids");
  }
  TBE_ASSIGN_OR_RETURN(const Buffer stored, tensor.ReadAll());
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(ids * int64_t{sizeof(float)}));
  auto* weights = reinterpret_cast<float*>(file.buffers.emplace_back(buffer).data());
  for (int64_t i = 0; i < ids; ++i) weights[i] = load(stored.data(), i);
  return weights;
}

absl::Status CheckAgreement(const IndexSpan& offsets, const IndexSpan& lengths) {
  if (offsets.size != lengths.size + 1) {
    return InvalidArgument("offsets and lengths disagree: they have ", offsets.size, " and ",
                           lengths.size, " values, but offsets must have one more");
  }
  for (int64_t i = 0; i < lengths.size; ++i) {
    int64_t end = 0;
    if (!__builtin_add_overflow(offsets[i], lengths[i], &end) && end == offsets[i + 1]) continue;
    return InvalidArgument("offsets and lengths disagree: lengths[", i, "] is ", lengths[i],
                           ", but its offsets are ", offsets[i], " and ", offsets[i + 1]);
  }
  return absl::OkStatus();
}

absl::Status Fill(const Safetensors& tensors, BadIds bad_ids, RequestFile& file) {
  const FileTensor* offsets = tensors.Find("offsets");
  const FileTensor* lengths = tensors.Find("lengths");
  const FileTensor* weights = tensors.Find("weights");
  if (tensors.Find("indices") == nullptr) return InvalidArgument("it has no tensor named indices");
  if (offsets == nullptr && lengths == nullptr) {
    return InvalidArgument("it has no tensor named offsets or lengths");
  }
  for (const FileTensor& tensor : tensors.tensors) {
    if (std::find(std::begin(kKeys), std::end(kKeys), tensor.name) != std::end(kKeys)) continue;
    // Ignoring weights that have another name would give a plausible but wrong result.
    if (weights == nullptr && absl::StrContainsIgnoreCase(tensor.name, "weight")) {
      return InvalidArgument("it has ", Quoted(tensor.name), ", but weights must be named weights");
    }
    file.ignored.push_back(tensor.name);
  }
  Request& request = file.request;
  std::optional<int64_t> too_large;
  if (bad_ids == BadIds::kSkip) too_large = INT64_MIN;  // This is a bad id in every table.
  TBE_ASSIGN_OR_RETURN(request.indices, ReadList(tensors.Find("indices"), file, too_large));
  TBE_ASSIGN_OR_RETURN(request.offsets, ReadList(offsets, file));
  TBE_ASSIGN_OR_RETURN(request.lengths, ReadList(lengths, file));
  if (offsets != nullptr && request.offsets.size == 0) {
    return InvalidArgument("offsets is empty, but it has one value more than there are bags");
  }
  if (offsets != nullptr && lengths != nullptr) {
    TBE_RETURN_IF_ERROR(CheckAgreement(request.offsets, request.lengths));
    request.lengths = {};
  }
  file.has_weights = weights != nullptr;
  if (file.has_weights) {
    TBE_ASSIGN_OR_RETURN(request.weights, ReadWeights(*weights, file));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RequestFile> RequestFile::Read(const std::string& path, BadIds bad_ids) {
  TBE_ASSIGN_OR_RETURN(const Safetensors tensors, Safetensors::Open(path));
  RequestFile file;
  TBE_RETURN_IF_ERROR(Within(Fill(tensors, bad_ids, file), Quoted(path)));
  return file;
}

}  // namespace tbe::cli
