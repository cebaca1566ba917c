#include <ios>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/cpu/engine.h"
#include "tbe/internal/lookup/reference.h"
#include "tests/cpu/digests.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// One lookup of a case, in the terms of the library's calls.
struct Arguments {
  Arguments(const DigestLookup& lookup, std::vector<uint8_t>& bytes)
      : model(Must(Model::FromTables({{"table", lookup.table}}))),
        features({{"table", lookup.mean ? Pooling::kMean : Pooling::kSum}}),
        request{lookup.ids, lookup.offsets, {}, lookup.weights},
        out(bytes.data(), static_cast<int64_t>(bytes.size()) / SizeOf(lookup.type), lookup.type) {}

  Model model;
  std::vector<Feature> features;
  Request request;
  Output out;
};

void ExpectStoredDigests(
    const std::function<void(const DigestLookup&, std::vector<uint8_t>&)>& look_up) {
  for (const DigestCase& digest_case : kDigestCases) {
    const uint64_t digest = Digest(digest_case, look_up);
    EXPECT_EQ(digest, digest_case.digest) << TraitsOf(digest_case.format).name << ", dim "
                                          << digest_case.dim << ": 0x" << std::hex << digest;
  }
}

TEST(Digests, PinTheReference) {
  ExpectStoredDigests([](const DigestLookup& lookup, std::vector<uint8_t>& bytes) {
    const Arguments call(lookup, bytes);
    const Plan plan = Must(Plan::Create(call.model, call.features));
    EXPECT_OK(lookup.pooled ? reference::Pooled(plan, call.request, call.out)
                            : reference::Sequence(plan, call.request, call.out));
  });
}

TEST(Digests, PinEveryTargetWithAndWithoutThreads) {
  for (const int threads : {1, 3}) {
    CpuOptions options;
    options.executor = Must(NewThreadPool(threads));
    for (const std::string& target : CpuEngine::Targets()) {
      SCOPED_TRACE(testing::Message() << target << ", threads: " << threads);
      options.target = target;
      ExpectStoredDigests([&](const DigestLookup& lookup, std::vector<uint8_t>& bytes) {
        const Arguments call(lookup, bytes);
        options.features = call.features;
        const auto context = Must(Must(CpuEngine::Create(call.model, options))->NewContext());
        EXPECT_OK(lookup.pooled ? context->Pooled(call.request, call.out)
                                : context->Sequence(call.request, call.out));
      });
    }
  }
}

}  // namespace
}  // namespace tbe::test
