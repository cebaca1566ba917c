#include "tbe/cpu/kernels.h"

namespace tbe::cpu {

std::vector<const Kernels*> UsableKernels() { return {&ScalarKernels()}; }

}  // namespace tbe::cpu
