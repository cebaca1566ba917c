// This fixture runs the command as a process, in a directory with the checkpoint "in" and the model
// "m" that was made of it.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/files/files.h"

namespace tbe::test {

class Command : public InEmptyDirectory {
 protected:
  void SetUp() override {
    InEmptyDirectory::SetUp();
    WriteTensors("in", {{"a", F32({3, 4}, SmallValues())},
                        {"b,c", F32({2, 1}, {2, -3})},
                        {"bias", F32({1}, {0})}});
    ASSERT_TRUE(Exits(0, "quantize in m --format=int4", R"(left out "bias")"));
  }

  // `words` must be on standard output after a success, and else on standard error.
  static testing::AssertionResult Exits(int code, const std::string& arguments,
                                        absl::string_view words = "") {
    const int status = std::system(  // NOLINT(bugprone-command-processor)
        absl::StrCat("'", DataPath("cli/tbe"), "' ", arguments, " >stdout 2>stderr").c_str());
    if (WIFEXITED(status) && WEXITSTATUS(status) == code &&
        absl::StrContains(ReadFile(code == 0 ? "stdout" : "stderr"), words)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "tbe " << arguments << " exited with " << WEXITSTATUS(status) << ":\n"
           << ReadFile("stdout") << ReadFile("stderr");
  }

  static Tensors LookUp(const Tensors& request, const std::string& flags) {
    WriteTensors("request", request);
    EXPECT_TRUE(Exits(0, "lookup m request out " + flags));
    return ReadTensors("out");
  }

  static Tensors Output(std::vector<int64_t> shape, const std::vector<float>& values) {
    return {{"output", F32(std::move(shape), values)}};
  }
};

}  // namespace tbe::test
