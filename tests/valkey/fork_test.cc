// Models and engines on an address, in a forked child.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tbe/cpu/engine.h"
#include "tbe/internal/util/exceptions.h"
#include "tests/support/memory_source.h"
#include "tests/support/status.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

class Forking : public testing::Test {
 protected:
  Forking() { MustPublish(model_, address_); }

  static pid_t Fork(const std::function<void()>& checks) {
    const pid_t child = fork();
    if (child != 0) return child;
    alarm(60);
    EXPECT_OK(CatchExceptions([&] {
      checks();
      return absl::OkStatus();
    }));
    _exit(HasFailure() ? 1 : 0);
  }

  static void ExpectSuccess(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  Server server_;
  const std::string address_ = server_.Address("m");
  const Model model_ = ModelOf(1);
};

TEST_F(Forking, AChildHasConnectionsOfItsOwn) {
  const Model remote = Must(Model::Load(address_, Uncached()));
  const auto read = [&] {
    for (int i = 0; i < 50; ++i) EXPECT_OK(ReadAndCompare(remote, model_));
  };
  read();
  const int connections = std::stoi(server_.Info("total_connections_received"));
  const pid_t child = Fork(read);
  read();
  ExpectSuccess(child);
  EXPECT_EQ(std::stoi(server_.Info("total_connections_received")), connections + 1);
}

TEST_F(Forking, AnInheritedEngineFollowsEachPublish) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan allows no new thread in the child of a process with threads";
#endif
  auto engine = Must(CpuEngine::Create(Must(Model::Load(address_, Uncached())), {{}, 2}));
  auto context = Must(engine->NewContext({1, 1}));
  EXPECT_OK(LookUpAndCompare(*context, model_));
  ExpectSuccess(Fork([&] {
    // The version of the fork is deleted before the child's first lookup.
    MustPublish(ModelOf(2), address_);
    EXPECT_OK(LookUpAndCompare(*context, ModelOf(2)));
    MustPublish(ModelOf(3), address_);
    Await("the child follows", [&] { return engine->version() == 3; });
    EXPECT_OK(LookUpAndCompare(*context, ModelOf(3)));
    context.reset();
    engine.reset();
  }));
  Await("the parent follows", [&] { return ReadAndCompare(engine->model(), ModelOf(3)).ok(); });
  EXPECT_OK(LookUpAndCompare(*context, ModelOf(3)));
}

TEST_F(Forking, DoesNotWaitForASourceThatIsSilent) {
  std::atomic<bool> asked = false;
  std::atomic<bool> forked = false;
  const auto source = std::make_shared<MemorySource>(model_);
  source->successor = [&] {
    asked = true;
    EXPECT_NO_THROW(Await("the fork is done", [&] { return forked.load(); }));
    return std::nullopt;
  };
  const auto engine = Must(CpuEngine::Create(source->Remote()));
  Await("the engine asks for a new version", [&] { return asked.load(); });
  ExpectSuccess(Fork([] {}));
  forked = true;
}

}  // namespace
}  // namespace tbe::test
