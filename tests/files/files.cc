#include "tests/files/files.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "quant/scalar.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;

const fs::path& FirstDirectory() {
  static const fs::path path = fs::current_path();
  return path;
}

}  // namespace

void InEmptyDirectory::SetUp() {
  FirstDirectory();
  std::string path = testing::TempDir() + "files-XXXXXX";
  ASSERT_NE(mkdtemp(path.data()), nullptr);
  fs::current_path(path);
}

void InEmptyDirectory::TearDown() {
  const fs::path own = fs::current_path();
  fs::current_path(FirstDirectory());
  if (own != FirstDirectory()) fs::remove_all(own);
}

std::string DataPath(const std::string& path) { return FirstDirectory() / path; }

std::string ReadFile(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void WriteFile(const std::string& path, const std::string& bytes) {
  fs::remove(path);  // truncating would make some file systems flush
  std::ofstream(path, std::ios::binary) << bytes;
}

std::set<std::string> ListDirectory() {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(".")) names.insert(entry.path().filename());
  return names;
}

std::string FromHex(const std::string& hex) {
  std::string bytes;
  std::istringstream in(hex);
  for (int byte = 0; in >> std::hex >> byte;) bytes += static_cast<char>(byte);
  return bytes;
}

Tensor F32(std::vector<int64_t> shape, const std::vector<float>& values) {
  return {"F32", std::move(shape), BytesOf(values)};
}

Tensor I32(const std::vector<int32_t>& values) {
  return {"I32", {static_cast<int64_t>(values.size())}, BytesOf(values)};
}

Tensor I64(const std::vector<int64_t>& values) {
  return {"I64", {static_cast<int64_t>(values.size())}, BytesOf(values)};
}

void WriteTensors(const std::string& path, const Tensors& tensors, const Metadata& metadata) {
  std::vector<MemoryTensor> list;
  for (const auto& [name, tensor] : tensors) {
    list.push_back({{name, tensor.dtype, tensor.shape, static_cast<int64_t>(tensor.bytes.size())},
                    tensor.bytes.data()});
  }
  Must(WriteSafetensors(path, list, metadata));
}

Tensors ReadTensors(const std::string& path) {
  Tensors tensors;
  const Safetensors file = Must(Safetensors::Open(path));
  for (const FileTensor& tensor : file.tensors) {
    std::string bytes(tensor.bytes, '\0');
    Must(tensor.Read(0, tensor.bytes, bytes.data()));
    tensors[tensor.name] = {tensor.dtype, tensor.shape, bytes};
  }
  return tensors;
}

void WriteRaw(const std::string& path, const std::string& header, const std::string& data) {
  WriteFile(path, BytesOf<uint64_t>({header.size()}) + header + data);
}

std::string RowsOf(const Table& table) {
  return {table.layout.data, table.layout.data + table.layout.bytes()};
}

std::vector<float> ValuesOf(const Table& table) {
  std::vector<float> values;
  for (uint32_t row = 0; row < table.layout.rows; ++row) {
    for (int column = 0; column < table.layout.dim; ++column) {
      values.push_back(DecodeElement(table.layout.format, table.layout.row(row), column));
    }
  }
  return values;
}

std::vector<float> SmallValues() { return {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6}; }

}  // namespace tbe::test
