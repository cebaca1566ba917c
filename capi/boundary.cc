#include "capi/boundary.h"

#include <algorithm>
#include <iterator>

#include "capi/feature.h"
#include "tbe/status_macros.h"

namespace tbe::capi {
namespace {

static_assert(TBE_INT2 == FromFormat(RowFormat::kInt2) &&
              TBE_INT4 == FromFormat(RowFormat::kInt4) &&
              TBE_INT8 == FromFormat(RowFormat::kInt8) &&
              TBE_INT8_F32 == FromFormat(RowFormat::kInt8F32) &&
              TBE_FP8 == FromFormat(RowFormat::kFp8) && TBE_FP16 == FromFormat(RowFormat::kFp16) &&
              TBE_BF16 == FromFormat(RowFormat::kBf16) && TBE_FP32 == FromFormat(RowFormat::kFp32));
static_assert(TBE_FP32 == std::size(kRowFormats) && TBE_FLOAT8_E4M3FN + 1 == std::size(kFloatTypes),
              "tbe/capi/tbe.h and the Python package lack a format or a float type");
static_assert(TBE_FLOAT16 == static_cast<int>(FloatType::kF16) &&
              TBE_BFLOAT16 == static_cast<int>(FloatType::kBf16) &&
              TBE_FLOAT8_E4M3FN == static_cast<int>(FloatType::kF8));

// The latest message is kept in an array, so that reporting a failure cannot fail. One that does
// not fit, such as a list of all of a model's tables, is also kept whole if there is memory for it.
thread_local char short_message[4096];
thread_local const char* whole_message = nullptr;

const char* KeepWhole(absl::string_view message) noexcept {
  try {
    thread_local std::string kept;
    return kept.assign(message.data(), message.size()).c_str();
  } catch (const std::exception&) {
    return nullptr;
  }
}

class CallbackAllocator final : public Allocator {
 public:
  explicit CallbackAllocator(const tbe_allocator& callbacks) : callbacks_(callbacks) {}

  void* Allocate(int64_t bytes) override { return callbacks_.allocate(callbacks_.user, bytes); }
  void Free(void* data, int64_t bytes) override {
    callbacks_.deallocate(callbacks_.user, data, bytes);
  }

 private:
  tbe_allocator callbacks_;
};

class CallbackExecutor final : public Executor {
 public:
  explicit CallbackExecutor(const tbe_executor& callbacks) : callbacks_(callbacks) {}

  int concurrency() const override { return callbacks_.concurrency; }

  void Run(int workers, absl::FunctionRef<void(int)> work) override {
    const auto call = [](void* job, int32_t worker) {
      (*static_cast<absl::FunctionRef<void(int)>*>(job))(worker);
    };
    callbacks_.run(callbacks_.user, workers, call, &work);
  }

 private:
  tbe_executor callbacks_;
};

}  // namespace

tbe_status Fail(absl::StatusCode code, absl::string_view message) noexcept {
  short_message[message.copy(short_message, sizeof(short_message) - 1)] = '\0';
  whole_message = message.size() < sizeof(short_message) ? nullptr : KeepWhole(message);
  return static_cast<tbe_status>(code);
}

absl::Status ReadOtherVersion(const void* sized, size_t size, void* ours, size_t known,
                              const char* name) {
  constexpr size_t kMaxStructSize = 1024;
  // A size that leaves room for no field is that of a pointer, taken by mistake.
  if (size <= sizeof(size_t) || size % alignof(size_t) != 0 || size > kMaxStructSize) {
    return InvalidArgument("the struct_size of `", name, "` is ", size, ", but the struct has ",
                           known, " bytes");
  }
  const size_t shared = std::min(size, known);
  const auto* bytes = static_cast<const char*>(sized);
  if (std::any_of(bytes + shared, bytes + size, [](char byte) { return byte != 0; })) {
    return absl::UnimplementedError(
        absl::StrCat("`", name, "` sets a field that this version of the library lacks"));
  }
  std::memcpy(ours, sized, shared);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ToNames(const char* const* names, int64_t count,
                                                 const char* name) {
  TBE_RETURN_IF_ERROR(CheckArray(names, count, kMaxTables, name));
  std::vector<std::string> result;
  for (int i = 0; i < count; ++i) {
    if (names[i] == nullptr) return InvalidArgument("name ", i, " of `", name, "` is null");
    result.emplace_back(names[i]);
  }
  return result;
}

absl::StatusOr<const char*> FromName(const std::string& name) {
  if (name.find('\0') == std::string::npos) return name.c_str();
  return InvalidArgument("the name of table ", Quoted(name),
                         " holds a NUL, so only C++ and the command can use it");
}

absl::StatusOr<Metadata> ToMetadata(const tbe_metadata_entry* entries, int64_t count) {
  TBE_RETURN_IF_ERROR(CheckArray(entries, count, kMaxMetadataKeys, "metadata"));
  Metadata metadata;
  for (int i = 0; i < count; ++i) {
    const auto [key, value] = entries[i];
    if (key == nullptr || value == nullptr) {
      return InvalidArgument("entry ", i, " of the metadata has a null key or value");
    }
    if (!metadata.emplace(key, value).second) {
      return InvalidArgument("the metadata has the key ", Quoted(key), " twice");
    }
  }
  return metadata;
}

absl::Status GiveEntry(const Metadata& metadata, int32_t index, tbe_metadata_entry* entry) {
  TBE_REQUIRE(entry);
  if (static_cast<size_t>(index) >= metadata.size()) {
    return InvalidArgument("metadata of ", metadata.size(), " entries has no entry ", index);
  }
  const auto& [key, value] = *std::next(metadata.begin(), index);
  *entry = {key.c_str(), value.c_str()};
  return absl::OkStatus();
}

absl::StatusOr<SaveOptions> ToSaveOptions(const tbe_save_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  SaveOptions how = {given.force != 0};
  if (given.has_features != 0) {
    TBE_ASSIGN_OR_RETURN(how.features, ToFeatures(given.features, given.feature_count));
  } else if (given.feature_count != 0) {
    return InvalidArgument("`features` is set, but `has_features` is not");
  }
  if (given.has_metadata != 0) {
    TBE_ASSIGN_OR_RETURN(how.metadata, ToMetadata(given.metadata, given.metadata_count));
  } else if (given.metadata_count != 0) {
    return InvalidArgument("`metadata` is set, but `has_metadata` is not");
  }
  return how;
}

std::optional<RowFormat> KnownFormat(tbe_format format) {
  for (const RowFormat known : kRowFormats) {
    if (FromFormat(known) == format) return known;
  }
  return std::nullopt;
}

absl::StatusOr<RowFormat> ToFormat(tbe_format format) {
  if (const std::optional<RowFormat> known = KnownFormat(format)) return *known;
  return InvalidArgument("unknown row format ", format);
}

absl::StatusOr<std::shared_ptr<Allocator>> ToAllocator(const tbe_allocator& allocator) {
  if (allocator.allocate == nullptr && allocator.deallocate == nullptr) return nullptr;
  TBE_REQUIRE(allocator.allocate);
  TBE_REQUIRE(allocator.deallocate);
  return std::make_shared<CallbackAllocator>(allocator);
}

absl::StatusOr<std::shared_ptr<Executor>> ToExecutor(const tbe_executor& executor) {
  if (executor.run == nullptr && executor.concurrency == 0) return nullptr;
  TBE_REQUIRE(executor.run);
  if (executor.concurrency < 1) {
    return InvalidArgument("an executor's concurrency is at least 1, not ", executor.concurrency);
  }
  return std::make_shared<CallbackExecutor>(executor);
}

}  // namespace tbe::capi

const char* tbe_last_error() {
  return tbe::capi::whole_message != nullptr ? tbe::capi::whole_message : tbe::capi::short_message;
}
