// This library limits FBGEMM to AVX2, so that peers/cpu.py can compare AVX2 code on a machine that
// has AVX-512. The script preloads it to override the function below. FBGEMM chooses its INT4
// kernels by that function, which ignores FBGEMM_ENABLE_INSTRUCTIONS.
namespace fbgemm {

bool fbgemmHasAvx512Support() { return false; }

}  // namespace fbgemm
