// One lookup with all its buffers, on the host for the reference or on a device for an engine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

  Request RequestAt(const void* ids, const void* bags, const void* weights) const;
  Output OutputAt(void* data) const { return {data, output_size_, form_.type, row_stride()}; }
  int64_t row_stride() const { return form_.row_gap == 0 ? 0 : plan_->width() + form_.row_gap; }
  int output_unit() const { return form_.lookup == Lookup::kGatherPacked ? 1 : SizeOf(form_.type); }
  int RowSize(int feature) const;
  int64_t CountBadIds(const Request& request) const;
  std::string Locate(int64_t element) const;

  const Plan* plan_;
  Batch batch_;
  Form form_;
  Bytes ids_;
  Bytes bags_;
  Bytes weights_;
  int64_t output_size_ = 0;
};

// A call's buffers in an engine's memory, between guards. The output starts as kSentinel bytes.
class StagedCall {
 public:
  StagedCall(Call call, const Engine& memory);

  const Call& call() const { return call_; }

  // Puts a call of the same sizes in the same buffers, as a server does before it replays a graph.
  void Replace(Call call);
  void ClearOutput() const;

  absl::Status Start(Context& context, Stream stream = nullptr) const;

  // Once the lookup has finished: fails the test unless the inputs are unchanged, and the output is
  // the expected one wherever it is specified.
  void Expect(const Outcome& expected) const;
  void ExpectAsReference() const;

  Request request() const { return call_.RequestAt(ids_.data(), bags_.data(), weights_.data()); }
  Output output() const { return call_.OutputAt(output_.data()); }

 private:
  Call call_;
  GuardedBuffer ids_;
  GuardedBuffer bags_;
  GuardedBuffer weights_;
  GuardedBuffer output_;
};

}  // namespace tbe::test
