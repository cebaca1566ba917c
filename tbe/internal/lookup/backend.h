// These are the interfaces that a device implements. Engine and Context do all that is the same on
// every device, and call a Backend and a ContextBackend for the rest. cpu/engine.cc and
// cuda/engine.cc have the two implementations.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tbe/engine.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/versions/table_backend.h"

namespace tbe {

class Backend;
class TicketBackend;

// An engine shares this with its contexts, which may outlive it. The engines that WithFeatures
// makes differ only in the plan, and a StagedVersion has another branch.
struct EngineState {
  static absl::StatusOr<std::shared_ptr<const EngineState>> Create(
      const Model& model, const EngineOptions& options, std::shared_ptr<Backend> backend);

  std::shared_ptr<Backend> backend;
  std::shared_ptr<TableVersions> versions;
  std::shared_ptr<Branch> branch;
  Plan plan;
};

// One Backend serves an engine and all those made from it. Any number of threads may use it at
// once. See Engine for the contracts.
class Backend : public TableBackend {
 public:
  // `engine` has this backend, and `options` have been checked.
  virtual absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
      std::shared_ptr<const EngineState> engine, const ContextOptions& options) = 0;

  virtual absl::StatusOr<std::shared_ptr<TicketBackend>> NewTicket() = 0;

  virtual std::string description() const = 0;
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) const = 0;

  // Neither pointer is null, and `bytes` is positive.
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) const = 0;

  // Tells whether `stream` is capturing a CUDA graph.
  virtual absl::StatusOr<bool> IsCapturing(Stream /*stream*/) const { return false; }
};

// A ContextBackend runs the lookups of one context. Its arguments have been checked, and its
// methods may throw if memory runs out. See Context for the contracts. The defaults suit the CPU.
class ContextBackend {
 public:
  static absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const std::shared_ptr<const EngineState>& engine, const ContextOptions& options);
  static ContextBackend& Of(Context& context) { return *context.backend_; }

  ContextBackend(const ContextBackend&) = delete;
  ContextBackend& operator=(const ContextBackend&) = delete;
  virtual ~ContextBackend() { reader->Leave(); }

  // Checks a request and runs it. Without a stream, its buffers are in host memory.
  absl::Status LookUp(Operation operation, const Request& request, const Output& out,
                      std::optional<Stream> stream);

  // Runs a request that has been checked. With `request_on_host`, only the output is on the device.
  absl::Status Start(CheckedLookup lookup, std::optional<Stream> stream,
                     bool request_on_host = false);

  // Run takes buffers on the device. RunFromHost takes a request in host memory. Without a stream,
  // its output is there too, and it waits and returns any fault.
  virtual absl::Status Run(const CheckedLookup& lookup, Stream stream) = 0;
  virtual absl::Status RunFromHost(const CheckedLookup& lookup, std::optional<Stream> /*stream*/) {
    return Run(lookup, nullptr);
  }
  virtual absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream) = 0;

  // These two queue what a replay needs before and after the launch of its graph.
  virtual absl::Status BeginReplay(const Snapshot&, Stream) { return absl::OkStatus(); }
  virtual absl::Status EndReplay(Stream) { return absl::OkStatus(); }

  // The Context calls this as it is destroyed. A graph that is still alive may keep `self`.
  virtual void Close(const std::shared_ptr<ContextBackend>& /*self*/) {}

  virtual int64_t scratch_bytes() const = 0;

  // Any thread may call these four at any time. Wait does not poll. A `numbered` fault says which
  // of the context's calls had it, which helps only a caller who knows the context.
  virtual absl::Status Wait(std::optional<Stream>) { return absl::OkStatus(); }
  virtual absl::Status Poll(bool /*numbered*/) { return absl::OkStatus(); }
  virtual bool in_graph() const { return false; }
  virtual int64_t bad_id_count() const = 0;

  const Plan& plan() const { return engine->plan; }

  const std::shared_ptr<const EngineState> engine;
  const ContextOptions options;
  const std::shared_ptr<Reader> reader;

 protected:
  ContextBackend(std::shared_ptr<const EngineState> state, const ContextOptions& limits,
                 std::shared_ptr<GpuReaderState> gpu = nullptr);

 private:
  std::vector<int32_t> first_bags_;  // The BagMap of a request with batch sizes points to this.
};

}  // namespace tbe
