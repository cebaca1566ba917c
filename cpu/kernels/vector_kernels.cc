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

template <Method kAllowed>
int32_t Pool(const RowList& list, const BagList& bags, const Destination& out) {
  return Dispatch<kRowFormats>(list.format, [&](auto format) HWY_ATTR {
    return PoolFormat<format(), kAllowed>(list, bags, out);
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

template <Method kAllowed>
constexpr Kernels KernelsNamed(const char* name) {
  return {name, kLanes, NeverFall, FindRows, Pool<kAllowed>, Max, Expand, Gather};
}

constexpr Kernels kKernels = KernelsNamed<0>(HWY_TARGET == HWY_AVX3   ? "AVX-512"
                                             : HWY_TARGET == HWY_AVX2 ? "AVX2"
                                                                      : "NEON");

#if HWY_TARGET == HWY_AVX2
constexpr Kernels kZen3Kernels = KernelsNamed<kSubnormal>("AVX2-Zen3");
#endif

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
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) {
    // Both tables are right on any processor with AVX2, but the second multiplies subnormals. AMD's
    // cores do that at full speed from Zen 3 on, which is family 19h, and Intel's are very slow.
    __builtin_cpu_init();
    const bool is_zen3_or_later =
        __builtin_cpu_is("amd") && !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
    usable.push_back(&N_AVX2::kKernels);
    usable.insert(is_zen3_or_later ? usable.end() - 1 : usable.end(), &N_AVX2::kZen3Kernels);
  }
#endif
#if HWY_TARGETS & HWY_NEON_WITHOUT_AES
  usable.push_back(&N_NEON_WITHOUT_AES::kKernels);  // Every 64-bit Arm core has it.
#endif
  usable.push_back(&ScalarKernels());
  return usable;
}

}  // namespace tbe::cpu
#endif
