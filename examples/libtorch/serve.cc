// This program serves a model that tbe.torch has converted, with libtorch and without Python.
// docs/deploying.md shows how to make the model's files, and how to build and run the program.
//
//   serve PROGRAM DEVICE [NAME MODEL_FILE [HOST_TABLE...]]
//
// PROGRAM is an AOTInductor package if its name ends in .pt2, and otherwise TorchScript. If it
// follows a model, give the name of that model and the file with its tables, or their address in a
// cluster. On a GPU, each HOST_TABLE stays in host memory. Each line of standard input is one of
// these commands, and gets one line of output:
//
//   score IDS | IDS | ...      Runs the program on these lists of ids, and prints its output.
//   tables                     Prints the name of each table, and where its rows are.
//   swap MODEL_FILE            Replaces the tables, and prints their new version.
//   update TABLE ID VALUES     Writes one row, and prints the new version.
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <tbe/capi/torch.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>

#include <functional>
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Program = std::function<at::Tensor(const std::vector<at::Tensor>&)>;
using Model = std::unique_ptr<tbe_model, decltype(&tbe_model_free)>;

void Check(tbe_status status) {
  if (status != TBE_OK) throw std::runtime_error(tbe_last_error());
}

void CheckOperators(tbe_status status) {
  if (status != TBE_OK) throw std::runtime_error(tbe_torch_last_error());
}

Model LoadModel(const std::string& path) {
  tbe_model* model = nullptr;
  Check(tbe_model_load(path.c_str(), nullptr, &model));
  return {model, tbe_model_free};
}

// Serves the tables of a file to the programs that follow `name`.
tbe_engine* BindTables(const char* name, const char* path, const char* device,
                       const std::vector<const char*>& host_tables) {
  tbe_engine_options options = {};
  options.struct_size = sizeof(options);
  options.host_tables = host_tables.data();
  options.host_table_count = std::ssize(host_tables);
  tbe_engine* engine = nullptr;
  Check(tbe_engine_create(LoadModel(path).get(), device, &options, &engine));
  CheckOperators(tbe_torch_bind(name, engine));
  return engine;
}

Program LoadProgram(const std::string& path, at::Device device) {
  CheckOperators(tbe_torch_init());
  if (path.ends_with(".pt2")) {
    auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(
        path, "model", /*run_single_threaded=*/false, /*num_runners=*/1, device.index());
    return [package](const auto& inputs) { return package->run(inputs).at(0); };
  }
  return [module = torch::jit::load(path, device)](const auto& inputs) mutable {
    return module.forward({inputs.begin(), inputs.end()}).toTensor();
  };
}

// Runs one request, and throws if it was bad. Any number of threads may call this at once.
at::Tensor Run(const Program& program, const std::vector<at::Tensor>& inputs) {
  const c10::InferenceMode no_gradients;
  at::Tensor output;
  try {
    output = program(inputs);
  } catch (...) {
    CheckOperators(tbe_torch_check());  // If a lookup has failed, this has the plainer message.
    throw;
  }
  CheckOperators(tbe_torch_check());
  return output;
}

template <typename Number>
std::vector<Number> ReadNumbers(std::istream& words) {
  std::vector<Number> numbers;
  while (!(words >> std::ws).eof()) {
    if (!(words >> numbers.emplace_back())) throw std::runtime_error("a word is not a number");
  }
  return numbers;
}

std::string Score(const Program& program, at::Device device, std::istream& words) {
  std::vector<at::Tensor> inputs;
  for (std::string list; std::getline(words, list, '|');) {
    std::istringstream ids(list);
    inputs.push_back(at::tensor(ReadNumbers<int64_t>(ids), at::kLong).to(device));
  }
  const at::Tensor scores = Run(program, inputs).to(at::kCPU, at::kFloat).contiguous();
  std::ostringstream line;
  line.precision(9);
  for (int64_t i = 0; i < scores.numel(); ++i) line << scores.data_ptr<float>()[i] << ' ';
  return line.str();
}

std::string Tables(const tbe_engine* engine) {
  tbe_stats* stats = nullptr;
  Check(tbe_engine_stats(engine, &stats));
  const std::unique_ptr<tbe_stats, decltype(&tbe_stats_free)> owner(stats, tbe_stats_free);
  tbe_totals totals = {};
  totals.struct_size = sizeof(totals);
  Check(tbe_stats_totals(stats, &totals));
  std::ostringstream line;
  for (int32_t i = 0; i < totals.table_count; ++i) {
    tbe_table_stats table = {};
    table.struct_size = sizeof(table);
    Check(tbe_stats_table(stats, i, &table));
    const char* const residences[] = {"host", "gpu", "remote", "disk"};
    line << table.name << '=' << residences[table.residence] << ' ';
  }
  return line.str();
}

// A swap or an update may run on any thread, while others serve requests.
std::string Swap(tbe_engine* engine, std::istream& words) {
  std::string path;
  std::getline(words >> std::ws, path);
  int64_t version = 0;
  Check(tbe_engine_swap(engine, LoadModel(path).get(), &version));
  return "version " + std::to_string(version);
}

std::string Update(tbe_engine* engine, std::istream& words) {
  std::string table;
  int64_t id = 0;
  if (!(words >> table >> id)) throw std::runtime_error("an update needs a table and an id");
  const std::vector<float> row = ReadNumbers<float>(words);
  tbe_row_change change = {};
  change.struct_size = sizeof(change);
  change.table = table.c_str();
  change.ids = {&id, 1, /*is_int64=*/1};
  change.rows = row.data();
  change.dim = static_cast<int32_t>(row.size());
  int64_t version = 0;
  Check(tbe_engine_update(engine, &change, 1, &version));
  return "version " + std::to_string(version);
}

std::string Answer(const Program& program, at::Device device, tbe_engine* engine,
                   const std::string& line) try {
  std::istringstream words(line);
  std::string command;
  words >> command;
  if (command == "score") return Score(program, device, words);
  if (command == "tables" && engine != nullptr) return Tables(engine);
  if (command == "swap" && engine != nullptr) return Swap(engine, words);
  if (command == "update" && engine != nullptr) return Update(engine, words);
  return "error: the commands are score, and with a model file also tables, swap and update";
} catch (const std::exception& error) {
  const std::string message = error.what();
  return "error: " + message.substr(0, message.find('\n'));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc == 4) {
    throw std::runtime_error("usage: serve PROGRAM DEVICE [NAME MODEL_FILE [HOST_TABLE...]]");
  }
  const at::Device device(argv[2]);
  const Program program = LoadProgram(argv[1], device);
  tbe_engine* engine = nullptr;
  if (argc >= 5) engine = BindTables(argv[3], argv[4], argv[2], {argv + 5, argv + argc});
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << Answer(program, device, engine, line) << std::endl;
  }
  if (engine != nullptr) tbe_torch_unbind(argv[3]);
  tbe_engine_free(engine);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
