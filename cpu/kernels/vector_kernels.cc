// This file compiles the vector kernels once for each instruction set, and finds out which of those
// the processor has. It is also where a row format turns from a run-time value into a template
// argument.

// Each instruction set costs build time. Later ones than these add nothing that the kernels use,
// and earlier ones have no fused multiply-add. Highway insists on a fallback, for which nothing is
// compiled.
#define TBE_VECTOR_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_NEON_WITHOUT_AES)
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(TBE_VECTOR_TARGETS | HWY_EMU128 | HWY_SCALAR))

#include <utility>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "quant/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/vector_kernels.cc"
#include "hwy/foreach_target.h"  // must precede highway.h
#include "hwy/highway.h"
#include "hwy/targets.h"

#if HWY_TARGET & TBE_VECTOR_TARGETS

#include "cpu/kernels/max-inl.h"
#include "cpu/kernels/pool-inl.h"
#include "cpu/kernels/request-inl.h"
#include "cpu/kernels/sequence-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {
namespace {

int32_t Pool(const RowList& list, const BagList& bags, const Destination& out) {
  return Dispatch<kRowFormats>(list.format, [&](auto format) HWY_ATTR {
    return PoolFormat<format()>(list, bags, out,
                                std::make_integer_sequence<int, kMaxTileVectors>());
  });
}

void Max(const RowList& list, int32_t count, float* out) {
  Dispatch<kRowFormats>(list.format,
                        [&](auto format) HWY_ATTR { MaxOfRows<format()>(list, count, out); });
}

void Expand(const RowList& list, int32_t count, const Destination& out) {
  Dispatch<kRowFormats>(list.format, [&](auto format) HWY_ATTR {
    Dispatch<kFloatTypes>(out.type, [&](auto type) HWY_ATTR {
      ExpandTo<decltype(format)::value, type()>(list, count, out);
    });
  });
}

void Gather(const RowList& list, int32_t count, const Destination& out) {
  GatherInChunks(list, count, out);
}

constexpr const char* kName = HWY_TARGET == HWY_AVX3   ? "AVX-512"
                              : HWY_TARGET == HWY_AVX2 ? "AVX2"
                                                       : "NEON";
constexpr Kernels kKernels = {kName, kLanes, NeverFall, FindRows, Pool, Max, Expand, Gather};

}  // namespace
}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace tbe::cpu {

std::vector<const Kernels*> UsableKernels() {
  std::vector<const Kernels*> usable;
#if HWY_TARGETS & HWY_AVX3
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) usable.push_back(&N_AVX3::kKernels);
#endif
#if HWY_TARGETS & HWY_AVX2
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) usable.push_back(&N_AVX2::kKernels);
#endif
#if HWY_TARGETS & HWY_NEON_WITHOUT_AES
  usable.push_back(&N_NEON_WITHOUT_AES::kKernels);  // Every 64-bit Arm core has it.
#endif
  usable.push_back(&ScalarKernels());
  return usable;
}

}  // namespace tbe::cpu
#endif
