// peers/cpu.py preloads this to hold FBGEMM to AVX2. Its INT4 kernels are chosen by this function,
// which does not heed FBGEMM_ENABLE_INSTRUCTIONS.
namespace fbgemm {

bool fbgemmHasAvx512Support() { return false; }

}  // namespace fbgemm
