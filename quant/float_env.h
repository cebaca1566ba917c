#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace tbe {

// While it lives, this thread rounds to nearest even, keeps subnormals and traps nothing, whatever
// the process has set: servers often turn on flush-to-zero. Compilers move arithmetic across such
// a switch, so the guarded work belongs in a function that is not inlined.
class ScopedIeeeFloats {
 public:
  ScopedIeeeFloats(const ScopedIeeeFloats&) = delete;
  ScopedIeeeFloats& operator=(const ScopedIeeeFloats&) = delete;

#if defined(__x86_64__)
  // fesetenv also reloads the x87 state, which costs more than a small lookup.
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
