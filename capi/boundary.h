// This file has the helpers that all the functions of the C interface share. They check and convert
// C arguments, and turn statuses and exceptions into a tbe_status.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/capi/tbe.h"
#include "tbe/engine.h"
#include "tbe/executor.h"
#include "tbe/model.h"
#include "tbe/quant/quantize.h"
#include "tbe/request.h"
#include "tbe/status_macros.h"

struct tbe_model {
  tbe::Model model;
};

struct tbe_engine {
  std::unique_ptr<tbe::Engine> engine;
  std::string description = engine->description();
};

#define TBE_REQUIRE(pointer) \
  if ((pointer) == nullptr) return ::tbe::InvalidArgument("`" #pointer "` is null")

namespace tbe::capi {

// Keeps the message for tbe_last_error, and returns the code as a tbe_status.
tbe_status Fail(absl::StatusCode code, absl::string_view message) noexcept;

// Runs `body`, which returns an absl::Status, and turns its result or exception into a tbe_status.
template <typename Body>
tbe_status Guard(const Body& body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? TBE_OK : Fail(status.code(), status.message());
  } catch (const std::bad_alloc&) {
    return Fail(absl::StatusCode::kResourceExhausted, "out of memory");
  } catch (const std::exception& error) {
    return Fail(absl::StatusCode::kInternal, error.what());
  } catch (...) {
    return Fail(absl::StatusCode::kInternal, "a callback threw an exception");
  }
}

// Runs `body`, which returns an absl::StatusOr of the handle, or of the object that it holds, and
// moves the handle to the heap for the caller. After a failure `*result` is null.
template <typename Handle, typename Body>
tbe_status Create(Handle** result, const Body& body) noexcept {
  return Guard([&]() -> absl::Status {
    if (result == nullptr) return InvalidArgument("the pointer to the new handle is null");
    *result = nullptr;
    TBE_ASSIGN_OR_RETURN(auto made, body());
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): Guard catches it.
    *result = new Handle{std::move(made)};
    return absl::OkStatus();
  });
}

// Reads a struct of `size` bytes from a caller who was compiled with another version of the header.
// It copies the fields that both versions have into `ours`, which has `known` bytes and must begin
// as all zeros.
absl::Status ReadOtherVersion(const void* sized, size_t size, void* ours, size_t known,
                              const char* name);

// Returns the library's version of a struct that starts with its size. The result keeps the
// caller's `struct_size`.
template <typename Sized>
absl::StatusOr<Sized> ReadStruct(const Sized* sized, const char* name) {
  if (sized == nullptr) return InvalidArgument("`", name, "` is null");
  size_t size = 0;
  std::memcpy(&size, sized, sizeof(size));  // The caller's struct may be shorter than a Sized.
  if (size == sizeof(Sized)) return *sized;
  Sized ours = {};
  TBE_RETURN_IF_ERROR(ReadOtherVersion(sized, size, &ours, sizeof(Sized), name));
  return ours;
}

// Writes as much of `ours` as the caller's version of the struct has.
template <typename Sized>
absl::Status WriteStruct(Sized ours, Sized* sized, const char* name) {
  TBE_ASSIGN_OR_RETURN(const Sized theirs, ReadStruct(sized, name));
  ours.struct_size = theirs.struct_size;
  std::memcpy(sized, &ours, std::min(ours.struct_size, sizeof(Sized)));
  return absl::OkStatus();
}

// Checks the pointer and the count of an array.
template <typename Element>
absl::Status CheckArray(const Element* array, int64_t count, int64_t limit, const char* name) {
  if (count < 0 || count > limit) {
    return InvalidArgument("a count of ", count, " `", name, "` is outside 0 to ", limit);
  }
  if (count > 0 && array == nullptr) return InvalidArgument("`", name, "` is null");
  return absl::OkStatus();
}

// Converts each element of an array of structs that start with their size. The elements are as far
// apart as the caller's version of the struct is long. In a message, `name` stands for the array,
// and `label` comes before the index of an element.
template <typename Sized, typename Result>
absl::StatusOr<std::vector<Result>> ConvertStructs(
    const Sized* array, int64_t count, int64_t limit, const char* name, const char* label,
    absl::StatusOr<Result> (*convert)(const Sized&)) {
  TBE_RETURN_IF_ERROR(CheckArray(array, count, limit, name));
  size_t struct_size = 0;
  if (count > 0) std::memcpy(&struct_size, array, sizeof(struct_size));
  const auto convert_at = [&](int64_t i) -> absl::StatusOr<Result> {
    const void* element = reinterpret_cast<const char*>(array) + i * struct_size;
    TBE_ASSIGN_OR_RETURN(const Sized given, ReadStruct(static_cast<const Sized*>(element), name));
    if (given.struct_size == struct_size) return convert(given);
    return InvalidArgument("its struct_size is not the first's");
  };
  std::vector<Result> results;
  for (int64_t i = 0; i < count; ++i) {
    TBE_ASSIGN_OR_RETURN(results.emplace_back(), Within(convert_at(i), label, i));
  }
  return results;
}

// Converts an array of tables' names. In a message, `name` stands for the array.
absl::StatusOr<std::vector<std::string>> ToNames(const char* const* names, int64_t count,
                                                 const char* name);

// Returns a table's name as a C string. It refuses a name that holds a NUL, because C would cut it
// short, and might then take it for the name of another table.
absl::StatusOr<const char*> FromName(const std::string& name);

template <typename Options>
absl::StatusOr<Options> OptionsOrDefaults(const Options* options) {
  if (options == nullptr) return Options{};
  return ReadStruct(options, "options");
}

// Converts the value of a C enum to the C++ enum that has the same values, from 0 to `last`.
template <typename Enum>
absl::StatusOr<Enum> ToEnum(int32_t value, Enum last, const char* what) {
  if (value < 0 || value > static_cast<int32_t>(last)) {
    return InvalidArgument("unknown ", what, " ", value);
  }
  return static_cast<Enum>(value);
}

inline absl::StatusOr<FloatType> ToFloatType(tbe_float_type type) {
  return ToEnum(type, kFloatTypes[std::size(kFloatTypes) - 1], "float type");
}

absl::StatusOr<Metadata> ToMetadata(const tbe_metadata_entry* entries, int64_t count);

// Points `entry` to the key and the value with this index, counted in byte order of the keys.
absl::Status GiveEntry(const Metadata& metadata, int32_t index, tbe_metadata_entry* entry);

absl::StatusOr<SaveOptions> ToSaveOptions(const tbe_save_options* options);

std::optional<RowFormat> KnownFormat(tbe_format format);
absl::StatusOr<RowFormat> ToFormat(tbe_format format);
constexpr tbe_format FromFormat(RowFormat format) { return static_cast<tbe_format>(format) + 1; }

// Returns the C form of a layout. `gpu` is the GPU whose memory it points to, if any.
inline tbe_layout FromLayout(const TableLayout& rows, std::optional<int> gpu = std::nullopt) {
  const bool has_default_row = rows.remap.default_row != kNoRow;
  return {sizeof(tbe_layout),
          rows.data,
          rows.rows,
          rows.dim,
          rows.stride,
          FromFormat(rows.format),
          gpu.has_value(),
          gpu.value_or(0),
          static_cast<int32_t>(rows.remap.kind),
          rows.remap.size,
          rows.remap.data,
          has_default_row,
          has_default_row ? rows.remap.default_row : 0};
}

inline tbe_quantization_error FromError(const QuantizationError& error) {
  return {error.relative(), error.worst_row, error.worst_row_error};
}

inline IndexSpan ToSpan(const tbe_indices& indices) {
  if (indices.is_int64 != 0) return {static_cast<const int64_t*>(indices.data), indices.size};
  return {static_cast<const int32_t*>(indices.data), indices.size};
}

inline absl::StatusOr<Request> ToRequest(const tbe_request* request) {
  TBE_ASSIGN_OR_RETURN(const tbe_request given, ReadStruct(request, "request"));
  return Request{ToSpan(given.indices),           ToSpan(given.offsets),
                 ToSpan(given.lengths),           given.weights,
                 given.indices_are_capacity != 0, ToSpan(given.batch_sizes),
                 ToSpan(given.inverse_indices),   given.no_expand == 0};
}

inline absl::StatusOr<Output> ToOutput(const tbe_output* out) {
  TBE_ASSIGN_OR_RETURN(const tbe_output given, ReadStruct(out, "out"));
  TBE_ASSIGN_OR_RETURN(const FloatType type, ToFloatType(given.type));
  return Output(given.data, given.size, type, given.row_stride);
}

// These two wrap the caller's callbacks, and return null for a struct that has none.
absl::StatusOr<std::shared_ptr<Allocator>> ToAllocator(const tbe_allocator& allocator);
absl::StatusOr<std::shared_ptr<Executor>> ToExecutor(const tbe_executor& executor);

}  // namespace tbe::capi
