// RocksDb stores a table with one key for each row, as the peers that serve from an SSD do. It
// loads the library when it runs, through its C interface, so that the build does not need it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "benchmarks/support/synthetic.h"

namespace tbe::bench {

class RocksDb {
 public:
  // Writes the rows to a new database in `directory`.
  static absl::StatusOr<std::unique_ptr<RocksDb>> Create(const std::string& library,
                                                         const std::string& directory,
                                                         const RandomRows& rows, int64_t count);
  RocksDb(const RocksDb&) = delete;
  RocksDb& operator=(const RocksDb&) = delete;
  ~RocksDb();

  // Reads the rows with one MultiGet, and writes them to `out`. Any threads may call it at once.
  absl::Status MultiGet(absl::Span<const int32_t> ids, uint8_t* out) const;

 private:
  RocksDb(void* library, int row_bytes) : library_(library), row_bytes_(row_bytes) {}

  template <typename Result = void, typename... Arguments>
  Result Call(const char* name, Arguments... arguments) const;

  void* const library_;
  const size_t row_bytes_;
  void* database_ = nullptr;
  void* family_ = nullptr;
  void* read_options_ = nullptr;

  // These are called for each row, so they are looked up only once.
  const char* (*value_of_)(void* slice, size_t* bytes) = nullptr;
  void (*destroy_)(void* slice) = nullptr;
};

}  // namespace tbe::bench
