// The command and a C program, run as processes on an address.
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/certificates.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

class Programs : public InEmptyDirectory {
 protected:
  // `words` must be on standard output after a success, and else on standard error.
  static testing::AssertionResult Exits(int code, const std::string& arguments,
                                        absl::string_view words = "",
                                        const std::string& program = "cli/tbe") {
    const int status = std::system(  // NOLINT(bugprone-command-processor)
        absl::StrCat("'", DataPath(program), "' ", arguments, " >stdout 2>stderr").c_str());
    const std::string all = ReadFile("stdout") + ReadFile("stderr");
    if (WIFEXITED(status) && WEXITSTATUS(status) == code && !absl::StrContains(all, "secret") &&
        absl::StrContains(ReadFile(code == 0 ? "stdout" : "stderr"), words)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << arguments << " exited with " << WEXITSTATUS(status) << ":\n"
           << all;
  }

  Server server_;
  const std::string address_ = server_.Address("m");
};

TEST_F(Programs, TheCommandTakesAnAddressAsItTakesTheFile) {
  ASSERT_OK(ModelOf(1).Save("model"));
  WriteTensors("request", {{"indices", I64({0, 2999, -1, 7})}, {"lengths", I32({3, 0, 1})}});
  EXPECT_TRUE(Exits(1, "inspect " + address_, "no model is published"));
  ASSERT_TRUE(Exits(0, "publish model " + address_, "published 199.2 KiB"));
  for (const std::string pooling : {"sum", "mean", "none"}) {
    EXPECT_TRUE(Exits(0, "lookup model request local --pooling=" + pooling));
    EXPECT_TRUE(Exits(
        0, absl::StrCat("lookup ", address_, " request remote --deadline=30 --pooling=", pooling)));
    EXPECT_EQ(ReadFile("remote"), ReadFile("local"));
  }
  ASSERT_TRUE(Exits(0, "inspect model --json"));
  EXPECT_TRUE(Exits(0, "inspect --json " + address_, ReadFile("stdout")));

  const std::string version = server_.Ask({"ZRANGE", "tbe:m:versions", "0", "0"});
  server_.Call({"DEL", "tbe:m:" + version + ":0"});
  EXPECT_TRUE(Exits(1, "inspect " + address_, "row 0 of table \"t\""));
  EXPECT_TRUE(Exits(1, "lookup " + address_ + " request remote --pooling=sum", "missing"));
  EXPECT_EQ(ReadFile("remote"), ReadFile("local"));
}

TEST_F(Programs, ADamagedFileIsNotPublished) {
  MustPublish(ModelOf(1), address_);
  ASSERT_OK(ModelOf(2).Save("model"));
  std::string bytes = ReadFile("model");
  bytes[bytes.size() / 2] ^= 1;
  WriteFile("model", bytes);
  EXPECT_TRUE(Exits(1, "publish model --grace=0 " + address_, "damaged"));
  EXPECT_OK(Serves(address_, ModelOf(1)));
}

TEST_F(Programs, ASignalEndsTheGraceAndTheCommandSaysWhatItHasPublished) {
  const std::string old = MustPublish(ModelOf(1), address_);
  ASSERT_OK(ModelOf(2).Save("model"));
  Process command({DataPath("cli/tbe"), "publish", "model", address_, "--grace=3600"}, "log");
  Await("it has switched",
        [&] { return server_.Ask({"ZRANGE", "tbe:m:versions", "-1", "-1"}) != old; });
  const int status = command.Terminate();
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM) << status;
  EXPECT_TRUE(absl::StrContains(ReadFile("log"), "published 199.2 KiB")) << ReadFile("log");
  EXPECT_OK(Serves(address_, ModelOf(2)));
}

TEST_F(Programs, TheCommandPrintsNoPassword) {
  ASSERT_OK(ModelOf(1).Save("model"));
  WriteTensors("request", {{"indices", I64({0})}, {"lengths", I32({1})}});
  const std::string address = server_.Address("m", "u:secret");
  EXPECT_TRUE(Exits(1, "publish model " + address, "TBE_REDIS_PASSWORD"));
  EXPECT_TRUE(Exits(1, "publish " + address + " model", "TBE_REDIS_PASSWORD"));
  EXPECT_TRUE(Exits(1, "inspect " + address, "TBE_REDIS_PASSWORD"));
  EXPECT_TRUE(Exits(1, "lookup " + address + " request out --pooling=sum", "TBE_REDIS_PASSWORD"));
  EXPECT_TRUE(Exits(2, "lookup model request " + address + " --pooling=sum", "OUT must be a file"));
  EXPECT_TRUE(Exits(2, "quantize model " + address + " --format=int4", "MODEL must be a file"));
  EXPECT_TRUE(Exits(2, "publish model " + address_ + " --password=secret", "unknown flag"));
  EXPECT_TRUE(Exits(2, "publish model " + address_ + " -asecret", "unknown flag \"-a\""));
  EXPECT_TRUE(Exits(2, "publish model " + address_ + " --deadline=0", "seconds"));
  EXPECT_TRUE(Exits(2, address, "unknown command"));
  EXPECT_TRUE(Exits(2, "--password=secret publish", "unknown command"));
  EXPECT_TRUE(Exits(2, "quantize model out --format=int4 --remaps=" + address, "must be a file"));
  EXPECT_TRUE(Exits(1, "lookup model request out --pooling=sum --features=" + address));
  for (const std::string mistyped : {"' redis://u:secret@h/m'", "redis+tls://:x@secret@h/m",
                                     "redis:/u:secret@h/m", "'redis:/h/m?Password=secret@'"}) {
    EXPECT_TRUE(Exits(1, "inspect " + mistyped, "***"));
    EXPECT_TRUE(Exits(1, "lookup model request " + mistyped + " --pooling=sum", "***"));
  }
}

TEST_F(Programs, ItTakesAFlagToReplaceAModelWithAnotherKind) {
  MustPublish(ModelOf(1), address_);
  const Model other = Must(Model::FromTables({SmallTable("other")}));
  ASSERT_OK(other.Save("model"));
  EXPECT_TRUE(Exits(1, "publish model " + address_, "table \"t\""));
  EXPECT_TRUE(Exits(0, "publish model --force --grace=0 " + address_));
  EXPECT_OK(Serves(address_, other));
}

TEST_F(Programs, TheCommandsWorkOnAManagedService) {
  Authority authority;
  const ScopedVariable roots("TBE_REDIS_CA", authority.certificate());
  Server server(authority.ServerFlags());
  server.Call({"CONFIG", "SET", "client-output-buffer-limit", "normal 1mb 0 0"});
  server.Call({"ACL", "SETUSER", "default", "-info", "-wait"});
  const std::string address = server.Address("m");
  ASSERT_OK(ModelOf(1, 150'000).Save("model"));
  EXPECT_TRUE(Exits(1, "publish model " + address, "skip_room_check"));
  EXPECT_TRUE(Exits(0, "publish model --skip_room_check --skip_replica_wait " + address));
  EXPECT_TRUE(Exits(0, "inspect " + address, "int4"));
  EXPECT_TRUE(Exits(0, "unpublish --skip_replica_wait " + address, "removed"));
  EXPECT_EQ(server.Ask({"DBSIZE"}), "0");
  EXPECT_TRUE(Exits(1, "unpublish " + address, "no model is published"));
  EXPECT_TRUE(Exits(1, "unpublish model", "redis://"));
  EXPECT_TRUE(Exits(1, "unpublish " + server.Address("m", "u:secret"), "TBE_REDIS_PASSWORD"));
}

TEST_F(Programs, InCAnAddressNeedsTheLibraryWithTheClient) {
  MustPublish(ModelOf(1), address_);  // of another dim
  ASSERT_OK(Must(Model::FromTables({SmallTable()})).Save("model"));
  EXPECT_TRUE(Exits(1, "model " + address_, "libtbe_valkey.so", "tests/valkey/print_row_tbe"));
  EXPECT_TRUE(Exits(0, "model " + address_, "", "tests/valkey/print_row_tbe_valkey"));
  EXPECT_TRUE(Exits(0, address_, "15 0 3 4\n", "tests/valkey/print_row_tbe_valkey"));
  EXPECT_TRUE(Exits(1, address_, "libtbe_valkey.so", "tests/valkey/print_row_tbe"));
}

}  // namespace
}  // namespace tbe::test
