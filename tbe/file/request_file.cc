#include "tbe/file/request_file.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <optional>

#include "absl/strings/match.h"
#include "quant/scalar.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr absl::string_view kKeys[] = {"indices", "offsets",     "lengths",
                                       "weights", "batch_sizes", "inverse_indices"};

absl::StatusOr<IndexSpan> ReadIntegers(const FileTensor* tensor, RequestFile& file,
                                       size_t rank = 1) {
  if (tensor == nullptr) return IndexSpan();
  if (!tensor->HoldsIntegers() || tensor->shape.size() != rank) {
    return InvalidArgument(tensor->name, " is ", tensor->Describe(), ", not ", rank,
                           "-D I32 or I64, or another type of integer");
  }
  int64_t count = 1;
  for (const int64_t size : tensor->shape) {
    if (__builtin_mul_overflow(count, size, &count) || count > kMaxIds) {
      return InvalidArgument(tensor->name, " has more values than the limit of ", kMaxIds);
    }
  }
  TBE_ASSIGN_OR_RETURN(const Integers list, tensor->ReadIntegers());
  file.buffers.push_back(list.buffer);
  return list.values;
}

absl::StatusOr<IndexSpan> ReadIds(FileTensor tensor, BadIds bad_ids, RequestFile& file) {
  if (tensor.dtype != "U64" || tensor.shape.size() != 1) return ReadIntegers(&tensor, file);
  tensor.dtype = "I64";
  TBE_ASSIGN_OR_RETURN(const IndexSpan ids, ReadIntegers(&tensor, file));
  for (int64_t i = 0; i < ids.size; ++i) {
    if (ids[i] != kPrunedId) continue;
    if (bad_ids == BadIds::kError) {
      return absl::OutOfRangeError(
          absl::StrCat("id ", UINT64_MAX, " at position ", i,
                       " is in no table, because it has the bits of the pruned id, -1"));
    }
    ++file.skipped_ids;
  }
  return ids;
}

absl::Status ReadBatches(const Safetensors& tensors, RequestFile& file) {
  Request& request = file.request;
  const FileTensor* sizes = tensors.Find("batch_sizes");
  TBE_ASSIGN_OR_RETURN(request.batch_sizes, ReadIntegers(sizes, file));
  if (sizes != nullptr && request.batch_sizes.size == 0) {
    return InvalidArgument("batch_sizes is empty, but it has a value for each feature");
  }
  const FileTensor* inverse = tensors.Find("inverse_indices");
  if (inverse == nullptr) return absl::OkStatus();
  TBE_ASSIGN_OR_RETURN(request.inverse_indices, ReadIntegers(inverse, file, /*rank=*/2));
  file.inverse_rows = inverse->shape[0];
  // Inverse indices for no samples still need an address, or the request would seem to have none.
  static constexpr int64_t kUnread = 0;
  if (request.inverse_indices.size == 0) request.inverse_indices = {&kUnread, 0};
  return absl::OkStatus();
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
  if (dtype != DtypeOf(FloatType::kF8)) return nullptr;
  return [](auto* array, int64_t i) { return LoadFloat(FloatType::kF8, array, i); };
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
  TBE_ASSIGN_OR_RETURN(request.indices, ReadIds(*tensors.Find("indices"), bad_ids, file));
  TBE_ASSIGN_OR_RETURN(request.offsets, ReadIntegers(offsets, file));
  TBE_ASSIGN_OR_RETURN(request.lengths, ReadIntegers(lengths, file));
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
  return ReadBatches(tensors, file);
}

}  // namespace

absl::StatusOr<RequestFile> RequestFile::Read(const std::string& path, BadIds bad_ids) {
  TBE_ASSIGN_OR_RETURN(const Safetensors tensors, Safetensors::Open(path));
  RequestFile file;
  TBE_RETURN_IF_ERROR(Within(Fill(tensors, bad_ids, file), Quoted(path)));
  return file;
}

}  // namespace tbe
