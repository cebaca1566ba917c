// This file has a guard that gives a thread IEEE arithmetic, so that the bits of a result do not
// depend on the floating-point modes that the process has set.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace tbe {

// While a ScopedIeeeFloats lives, its thread rounds to nearest even, keeps subnormals and traps
// nothing. Servers often turn on flush-to-zero, for example. Compilers may move arithmetic across a
// change of mode, so put the guarded work in a function that is not inlined.
class ScopedIeeeFloats {
 public:
  ScopedIeeeFloats(const ScopedIeeeFloats&) = delete;
  ScopedIeeeFloats& operator=(const ScopedIeeeFloats&) = delete;

#if defined(__x86_64__)
  // This sets only the SSE register. fesetenv would also reload the x87 state, which costs more
  // than a small lookup.
  ScopedIeeeFloats() : saved_(_mm_getcsr()) {
    if (Differs()) _mm_setcsr(_MM_MASK_MASK);
  }
  ~ScopedIeeeFloats() {
    if (Differs()) _mm_setcsr(saved_);
  }

 private:
  bool Differs() const { return (saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK; }

  unsigned saved_;
#else
  ScopedIeeeFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~ScopedIeeeFloats() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace tbe
