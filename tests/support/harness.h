// Holds every backend of a device to the reference.
#pragma once

#include <memory>
#include <vector>

#include "tbe/engine.h"
#include "tests/support/backend.h"
#include "tests/support/call.h"

namespace tbe::test {

// Each backend keeps one context, so a lookup meets whatever the earlier ones left behind. After a
// few failures in a test, further ones are not looked for: the first tell the most.
class Harness {
 public:
  Harness(Device device, const Model& model, const std::vector<Feature>& features = {},
          const ContextOptions& options = {});

  const Plan& plan() const { return plan_; }

  // Fails the test unless each backend has the reference's status and output, writes nowhere else,
  // and counts the same ids, bad ids and missing keys in each table. Returns that outcome.
  Outcome Run(const Batch& batch, const Form& form = {});

  // The same, for a request that must succeed.
  Outcome RunValid(const Batch& batch, const Form& form = {});

  // Does what Run does, but calls Engine::Pooled or Engine::Sequence, with the buffers where
  // `options` says that they are. If the lookup is queued with its request on the host, the request
  // is overwritten before Engine::Wait.
  Outcome RunInEngine(const Batch& batch, const Form& form, const LookupOptions& options);

  // Does what Run does, but through a ticket whose output is on `stream`, or in host memory without
  // one. The request must have no fault but bad ids. On a GPU with a stream, it then captures the
  // finish in a graph, restarts the ticket, and checks the replay too.
  Outcome RunThroughTicket(const Batch& batch, const Form& form, std::optional<Stream> stream);

  // Returns a random form of a pooled lookup, which is expanded if the plan and the batch allow it.
  Form RandomPooledForm(const Batch& batch, Random& random) const;

  // These run each kind of lookup, or only the pooled one, in a random form. The pooled one runs
  // again with weights if the plan takes them, and the others leave out any inverse indices.
  void RunEachLookup(const Batch& batch, Random& random);
  void RunPooled(const Batch& batch, Random& random);

  // Fails the test unless each backend expands `rows`, in host memory, to `expected`.
  void ExpectDequantized(const PackedRows& rows, const Form& form, const Bytes& expected);

 private:
  using Contexts = std::vector<std::unique_ptr<Context>>;  // one for each backend

  Outcome RunIn(const Contexts& contexts, const ContextOptions& options, const Call& call);

  // Compares what a backend has counted since the last such call with the outcome.
  void ExpectCounts(size_t backend, const Outcome& expected);

  Device device_;
  Plan plan_;
  ContextOptions options_;
  std::vector<Backend> backends_;
  Contexts contexts_;
  Contexts roomy_contexts_;
  std::vector<EngineStats> stats_;  // It has the latest of each backend.
};

}  // namespace tbe::test
