// Holds the kernels of each target to the stored digests. It links neither Abseil nor GoogleTest,
// so that aarch64.sh can cross-compile it.
#include <cinttypes>
#include <cstdio>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/worker.h"
#include "quant/float_env.h"
#include "tests/cpu/digests.h"

namespace tbe::test {
namespace {

void LookUp(const cpu::Kernels& kernels, const DigestLookup& given, std::vector<uint8_t>& out) {
  const auto bags = static_cast<int32_t>(given.offsets.size() - 1);
  const cpu::BoundFeature feature = {given.table,
                                     {given.table.rows, nullptr},
                                     given.mean ? Pooling::kMean : Pooling::kSum,
                                     {cpu::kMaxAhead, true}};
  const int64_t row_bytes = int64_t{given.table.dim} * SizeOf(given.type);
  const cpu::FeatureOutput output = {out.data(), row_bytes, row_bytes};
  const cpu::Lookup lookup = {&kernels,
                              given.pooled ? Operation::kPooled : Operation::kSequence,
                              &feature,
                              1,
                              BagMap(1, bags),
                              given.ids,
                              given.offsets.data(),
                              given.offsets.data(),
                              given.weights,
                              {out.data(), 0, given.type},
                              &output};
  std::vector<float> scratch(cpu::Worker::ScratchFloats(given.table.dim));
  const ScopedIeeeFloats ieee;
  cpu::Worker worker(lookup, scratch.data());
  if (given.pooled) {
    worker.PoolBags(0, bags);
  } else {
    worker.WriteRows({0, 0, given.offsets.back(), 0});
  }
}

int CountMismatches(const cpu::Kernels& kernels) {
  int mismatches = 0;
  for (const DigestCase& digest_case : kDigestCases) {
    const uint64_t digest =
        Digest(digest_case, [&](const DigestLookup& lookup, std::vector<uint8_t>& out) {
          LookUp(kernels, lookup, out);
        });
    if (digest == digest_case.digest) continue;
    std::printf("%s, %s, dim %d: the digest is 0x%016" PRIX64 ", not 0x%016" PRIX64 "\n",
                kernels.name, TraitsOf(digest_case.format).name, digest_case.dim, digest,
                digest_case.digest);
    ++mismatches;
  }
  if (mismatches == 0) std::printf("%s: all digests match\n", kernels.name);
  return mismatches;
}

}  // namespace
}  // namespace tbe::test

int main() {
  int mismatches = 0;
  for (const tbe::cpu::Kernels* kernels : tbe::cpu::UsableKernels()) {
    mismatches += tbe::test::CountMismatches(*kernels);
  }
  return mismatches == 0 ? 0 : 1;
}
