#include "tbe/internal/file/integers.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

struct IntegerType {
  absl::string_view dtype;
  int bytes;
  int64_t (*load)(const uint8_t* array, int64_t index);
};

template <typename T>
constexpr IntegerType TypeOf(absl::string_view dtype) {
  return {dtype, sizeof(T), [](const uint8_t* array, int64_t index) {
            return static_cast<int64_t>(reinterpret_cast<const T*>(array)[index]);
          }};
}

const IntegerType* FindType(absl::string_view dtype) {
  static constexpr IntegerType kTypes[] = {TypeOf<int8_t>("I8"),   TypeOf<uint8_t>("U8"),
                                           TypeOf<int16_t>("I16"), TypeOf<uint16_t>("U16"),
                                           TypeOf<int32_t>("I32"), TypeOf<uint32_t>("U32"),
                                           TypeOf<int64_t>("I64"), TypeOf<uint64_t>("U64")};
  for (const IntegerType& type : kTypes) {
    if (type.dtype == dtype) return &type;
  }
  return nullptr;
}

}  // namespace

bool HoldsIntegers(const TensorInfo& tensor) {
  return tensor.bytes == 0 || FindType(tensor.dtype) != nullptr;
}

absl::StatusOr<Integers> ReadIntegers(const FileTensor& tensor, std::optional<int64_t> too_large) {
  TBE_ASSIGN_OR_RETURN(const Buffer stored, tensor.ReadAll());
  const IntegerType* type = FindType(tensor.dtype);
  const int64_t count = type == nullptr ? 0 : tensor.bytes / type->bytes;
  if (tensor.dtype == "I32") {
    return Integers{stored, {reinterpret_cast<const int32_t*>(stored.data()), count}};
  }
  if (count == 0 || tensor.dtype == "I64") {
    return Integers{stored, {reinterpret_cast<const int64_t*>(stored.data()), count}};
  }
  TBE_ASSIGN_OR_RETURN(const Buffer widened, Buffer::Allocate(count * int64_t{sizeof(int64_t)}));
  auto* values = reinterpret_cast<int64_t*>(widened.data());
  const bool is_unsigned = tensor.dtype[0] == 'U';
  for (int64_t i = 0; i < count; ++i) {
    values[i] = type->load(stored.data(), i);
    if (!is_unsigned || values[i] >= 0) continue;
    // The bits alone would not do, since those of 2^64 - 1 are the id of a pruned row.
    if (!too_large) {
      return absl::OutOfRangeError(absl::StrCat("element ", i, " of ", Quoted(tensor.name), " is ",
                                                static_cast<uint64_t>(values[i]),
                                                ", which is past the limit of ", INT64_MAX));
    }
    values[i] = *too_large;
  }
  return Integers{widened, {values, count}};
}

}  // namespace tbe
