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

  // Fails the test unless each backend has the reference's status, output and count of bad ids, and
  // writes nowhere else. Returns that outcome.
  Outcome Run(const Batch& batch, const Form& form = {});

  // The same, for a request that must succeed.
  Outcome RunValid(const Batch& batch, const Form& form = {});

  // Each kind of lookup in a random form, the pooled one with and without weights.
  void RunEachLookup(const Batch& batch, Random& random);
  void RunPooled(const Batch& batch, Random& random);

  // Fails the test unless each backend expands `rows`, in host memory, to `expected`.
  void ExpectDequantized(const PackedRows& rows, const Form& form, const Bytes& expected);

 private:
  using Contexts = std::vector<std::unique_ptr<Context>>;  // one for each backend

  Outcome RunIn(const Contexts& contexts, const ContextOptions& options, const Call& call);

  Device device_;
  Plan plan_;
  ContextOptions options_;
  std::vector<Backend> backends_;
  Contexts contexts_;
  Contexts roomy_contexts_;
};

}  // namespace tbe::test
