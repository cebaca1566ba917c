// Files for tests to read and damage.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/model.h"

namespace tbe::test {

// Runs each test in an empty working directory of its own.
class InEmptyDirectory : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

// The absolute path of a file among the test's data.
std::string DataPath(const std::string& path);

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, const std::string& bytes);
std::set<std::string> ListDirectory();

struct Tensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;

  bool operator==(const Tensor& other) const {
    return dtype == other.dtype && shape == other.shape && bytes == other.bytes;
  }
};
using Tensors = std::map<std::string, Tensor>;

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// "00 3c" as two bytes.
std::string FromHex(const std::string& hex);

Tensor F32(std::vector<int64_t> shape, const std::vector<float>& values);
Tensor I32(const std::vector<int32_t>& values);
Tensor I64(const std::vector<int64_t>& values);

void WriteTensors(const std::string& path, const Tensors& tensors, const Metadata& metadata = {});
Tensors ReadTensors(const std::string& path);

// A safetensors file with this header, however wrong.
void WriteRaw(const std::string& path, const std::string& header, const std::string& data = "");

std::string RowsOf(const Table& table);
std::vector<float> ValuesOf(const Table& table);

// Three rows of dim 4 that int4 holds exactly, with scale 1 and bias 0.
std::vector<float> SmallValues();

}  // namespace tbe::test
