// A Scenario is a workload that has been set up on a device. It holds the tables, several different
// requests and their outputs, and it can run a request and check the result.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/support/device.h"
#include "benchmarks/support/segment.h"
#include "benchmarks/support/workload.h"
#include "tbe/engine.h"

namespace tbe::bench {

class Scenario;

struct ScenarioOptions {
  int requests = 8;
  FloatType output_type = FloatType::kF16;
  bool share_output = false;  // one output for all requests, which saves memory

  // If this is set, the new scenario shares the rows of that one instead of making its own. That
  // one must have the same tables, and may be on any device.
  const Scenario* tables_of = nullptr;
};

class Scenario {
 public:
  static absl::StatusOr<std::unique_ptr<Scenario>> Create(const Workload& workload, Device& device,
                                                          const ScenarioOptions& options = {});

  const Workload& workload() const { return workload_; }
  int request_count() const { return static_cast<int>(calls_.size()); }

  // Returns the model, whose default features are those of the workload. Its rows are on the
  // device, without padding.
  const Model& model() const { return *model_; }
  ContextOptions context_options() const;

  const Request& request(int i) const { return calls_[i].request; }
  const Output& output(int i) const { return calls_[i].output; }

  // Draws new ids for all the requests. `round` must be below 2^16, and different rounds give
  // independent ids.
  absl::Status Redraw(int round);

  // Writes the original bytes of a row of a table to `to`.
  void StoreRow(size_t table, int64_t id, uint8_t* to) const;

  // Runs the workload's kind of lookup on request `i`.
  absl::Status Run(Context& context, int i, Stream stream = nullptr) const;

  // Checks that a sample of output `i`, which includes its longest bag, has the same bits as the
  // reference.
  absl::Status Check(int i) const;

  // Overwrites the outputs, so that Check cannot pass on what an earlier run left.
  absl::Status SpoilOutputs() const;

  // Returns the rows that request `i` reads. The result points into `storage`.
  absl::StatusOr<std::vector<Segment>> Segments(int i, Buffer& storage) const;

  // These are the rows read, their bytes, and the bytes of output, as means over the requests.
  double rows() const { return rows_; }
  double row_bytes() const { return row_bytes_; }
  double output_bytes() const { return output_bytes_; }

 private:
  // A Slab is one array that holds neighbouring tables of the same format and dim. The kernel of a
  // floor can then read from all of them without loading a descriptor for each table.
  struct Slab {
    RandomRows source;
    int64_t rows = 0;
    Buffer buffer = {};
  };

  struct Placed {
    TableGroup group;
    int slab;
    int64_t first_row;  // in the slab
    int64_t column;
    int64_t compact_offset;  // of its matrix in an output that is not expanded
  };

  struct Call {
    std::vector<int32_t> offsets;  // the host's copy
    int32_t* ids;
    Request request;
    Output output;
  };

  Scenario(Workload workload, Device& device, const ScenarioOptions& options)
      : workload_(std::move(workload)), device_(device), options_(options) {}

  absl::Status MakeTables();
  absl::Status MakeRequest(int i);
  void FillIds(int i);
  absl::Status MakeOutputs();
  absl::StatusOr<uint8_t*> Allocate(int64_t bytes);

  int FeatureStart(int i, size_t feature) const;
  IdSource IdsOf(int i, size_t feature) const;
  PackedRows PackedRowsOf(int i) const;

  absl::Status CheckBag(int i, int bag) const;
  absl::Status CheckPackedRow(int i, int64_t row) const;
  absl::Status Compare(int i, int64_t first_element, const std::vector<uint8_t>& expected) const;

  Workload workload_;
  Device& device_;
  ScenarioOptions options_;

  std::vector<Slab> slabs_;
  std::vector<Placed> features_;
  std::optional<Model> model_;
  int64_t width_ = 0;
  int64_t compact_size_ = 0;
  std::vector<int32_t> batch_sizes_;
  std::vector<int32_t> first_bags_ = {0};

  uint64_t round_ = 0;
  std::vector<Call> calls_;
  std::vector<Buffer> buffers_;
  double rows_ = 0;
  double row_bytes_ = 0;
  double output_bytes_ = 0;
};

}  // namespace tbe::bench
