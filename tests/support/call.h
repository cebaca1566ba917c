// One lookup with all its buffers, on the host for the reference or on a device for an engine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tbe/engine.h"
#include "tests/support/batch.h"
#include "tests/support/guarded_buffer.h"

namespace tbe::test {

// What a lookup ought to do.
struct Outcome {
  absl::Status status;
  Bytes output;
  bool refused = false;  // for its sizes alone, so by the call itself
  int64_t bad_ids = 0;
  std::vector<TableCounts> counts;  // It has those of each feature.

  // An fp32 output.
  std::vector<float> floats() const;
};

// A batch in the bytes of one form. The plan must outlive it.
class Call {
 public:
  Call(const Plan& plan, const Batch& batch, const Form& form);

  Outcome ByReference(const ContextOptions& options = {}) const;

  // The plan, the batch and the form, for a failure message.
  std::string Describe() const;

  // Empty if the outputs are equal, or else the first difference with its feature, bag and column.
  std::string Difference(const Bytes& actual, const Bytes& expected) const;

 private:
  friend class StagedCall;

  Request RequestAt(const void* ids, const void* bags, const void* weights,
                    const void* inverse) const;
  Output OutputAt(void* data) const { return {data, output_size_, form_.type, row_stride()}; }
  int64_t row_stride() const { return form_.row_gap == 0 ? 0 : plan_->width() + form_.row_gap; }
  int output_unit() const { return form_.lookup == Lookup::kGatherPacked ? 1 : SizeOf(form_.type); }
  bool expands() const { return form_.lookup == Lookup::kPooled && form_.expand; }

  // These two describe a feature's matrix, in an output that has one for each feature.
  bool HasRowForEachId(int feature) const;
  OutputShape MatrixOf(int feature) const;

  std::string DescribeBag(int feature, int64_t number) const;
  std::string LocateInSamples(int64_t element) const;
  std::string LocateInMatrices(int64_t element) const;

  const Plan* plan_;
  Batch batch_;
  Form form_;
  Bytes ids_;
  Bytes bags_;
  Bytes weights_;
  Bytes sizes_;
  Bytes inverse_;
  int64_t output_size_ = 0;
};

// A call's buffers in an engine's memory, between guards. The output starts as kSentinel bytes.
class StagedCall {
 public:
  StagedCall(Call call, const Engine& memory) : StagedCall(std::move(call), memory, memory) {}
  StagedCall(Call call, const Engine& request_memory, const Engine& output_memory);

  const Call& call() const { return call_; }

  // Puts a call of the same sizes in the same buffers, as a server does before it replays a graph.
  void Replace(Call call);
  void ClearOutput() const;

  // These three start the lookup, and then overwrite the batch sizes that they passed, because a
  // lookup may read those only during the call. An engine has no GatherPacked.
  absl::Status Start(Context& context, Stream stream = nullptr) const;
  absl::Status Start(const Engine& engine, const LookupOptions& options) const;
  absl::StatusOr<std::unique_ptr<Ticket>> Prefetch(const Engine& engine) const;

  // Calls `finish` while the request's buffers hold garbage, and then restores them.
  absl::Status WithRequestOverwritten(absl::FunctionRef<absl::Status()> finish) const;

  // Once the lookup has finished: fails the test unless the inputs are unchanged, and the output is
  // the expected one wherever it is specified.
  void Expect(const Outcome& expected) const;
  void ExpectAsReference() const;

  Request request() const;
  Output output() const { return call_.OutputAt(output_.data()); }

 private:
  using Input = std::pair<const GuardedBuffer*, const Bytes*>;  // a buffer and its right contents

  std::vector<Input> Inputs() const;
  absl::Status LendRequest(absl::FunctionRef<absl::Status(const Request&)> look_up) const;

  Call call_;
  GuardedBuffer ids_;
  GuardedBuffer bags_;
  GuardedBuffer weights_;
  std::optional<GuardedBuffer> inverse_;
  GuardedBuffer output_;
  mutable Bytes lent_sizes_;
};

}  // namespace tbe::test
