#include "benchmarks/disk/rocksdb.h"

#include <dlfcn.h>

#include <cstring>
#include <vector>

#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

// These favour RocksDB. A row takes one read of one aligned block, with no decompression, and the
// index stays in memory. The rows are in one sorted file, so no filter is needed.
constexpr char kOptions[] =
    "create_if_missing=true;use_direct_reads=true;compression=kNoCompression;"
    "block_based_table_factory={block_size=4096;block_align=true;no_block_cache=true}";

// Keys are big-endian, so that they sort as the rows do.
uint32_t KeyOf(int64_t row) { return __builtin_bswap32(static_cast<uint32_t>(row)); }

absl::Status ToStatus(const char* error) {
  return error == nullptr ? absl::OkStatus()
                          : absl::InternalError(absl::StrCat("RocksDB: ", error));
}

}  // namespace

template <typename Result, typename... Arguments>
Result RocksDb::Call(const char* name, Arguments... arguments) const {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library_, name))(arguments...);
}

absl::StatusOr<std::unique_ptr<RocksDb>> RocksDb::Create(const std::string& library,
                                                         const std::string& directory,
                                                         const RandomRows& rows, int64_t count) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) return absl::NotFoundError(dlerror());
  if (dlsym(handle, "rocksdb_get_default_column_family_handle") == nullptr) {
    return InvalidArgument(library, " is older than RocksDB 9");
  }
  std::unique_ptr<RocksDb> db(new RocksDb(handle, rows.row_bytes));
  db->value_of_ =
      reinterpret_cast<decltype(value_of_)>(dlsym(handle, "rocksdb_pinnableslice_value"));
  db->destroy_ =
      reinterpret_cast<decltype(destroy_)>(dlsym(handle, "rocksdb_pinnableslice_destroy"));
  char* error = nullptr;
  void* options = db->Call<void*>("rocksdb_options_create");
  db->Call("rocksdb_get_options_from_string", options, kOptions, options, &error);
  TBE_RETURN_IF_ERROR(ToStatus(error));
  db->database_ = db->Call<void*>("rocksdb_open", options, directory.c_str(), &error);
  TBE_RETURN_IF_ERROR(ToStatus(error));

  const std::string sorted = directory + "/rows.sst";
  void* writer = db->Call<void*>("rocksdb_sstfilewriter_create",
                                 db->Call<void*>("rocksdb_envoptions_create"), options);
  db->Call("rocksdb_sstfilewriter_open", writer, sorted.c_str(), &error);
  using Put = void(void*, const void*, size_t, const void*, size_t, char**);
  auto* put = reinterpret_cast<Put*>(dlsym(handle, "rocksdb_sstfilewriter_put"));
  std::vector<uint8_t> row(rows.row_bytes);
  for (int64_t i = 0; i < count && error == nullptr; ++i) {
    const uint32_t key = KeyOf(i);
    rows.StoreRow(i, row.data());
    put(writer, &key, sizeof(key), row.data(), row.size(), &error);
  }
  if (error == nullptr) db->Call("rocksdb_sstfilewriter_finish", writer, &error);
  db->Call("rocksdb_sstfilewriter_destroy", writer);
  TBE_RETURN_IF_ERROR(ToStatus(error));
  void* how = db->Call<void*>("rocksdb_ingestexternalfileoptions_create");
  db->Call("rocksdb_ingestexternalfileoptions_set_move_files", how, uint8_t{1});
  const char* files[] = {sorted.c_str()};
  db->Call("rocksdb_ingest_external_file", db->database_, files, size_t{1}, how, &error);
  TBE_RETURN_IF_ERROR(ToStatus(error));

  db->family_ = db->Call<void*>("rocksdb_get_default_column_family_handle", db->database_);
  db->read_options_ = db->Call<void*>("rocksdb_readoptions_create");
  db->Call("rocksdb_readoptions_set_verify_checksums", db->read_options_, uint8_t{0});
  return db;
}

RocksDb::~RocksDb() {
  if (database_ != nullptr) Call("rocksdb_close", database_);
}

absl::Status RocksDb::MultiGet(absl::Span<const int32_t> ids, uint8_t* out) const {
  const size_t count = ids.size();
  std::vector<uint32_t> keys(count);
  std::vector<const void*> addresses(count);
  for (size_t i = 0; i < count; ++i) addresses[i] = &(keys[i] = KeyOf(ids[i]));
  const std::vector<size_t> sizes(count, sizeof(uint32_t));
  std::vector<void*> values(count);
  std::vector<char*> errors(count);
  Call("rocksdb_batched_multi_get_cf", database_, read_options_, family_, count, addresses.data(),
       sizes.data(), values.data(), errors.data(), /*sorted_input=*/false);
  for (size_t i = 0; i < count; ++i) {
    TBE_RETURN_IF_ERROR(
        ToStatus(values[i] == nullptr && errors[i] == nullptr ? "no row" : errors[i]));
    size_t bytes = 0;
    std::memcpy(out + i * row_bytes_, value_of_(values[i], &bytes), row_bytes_);
    destroy_(values[i]);
  }
  return absl::OkStatus();
}

}  // namespace tbe::bench
