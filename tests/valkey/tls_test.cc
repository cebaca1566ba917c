// These tests use servers with TLS, and check whom the client trusts and what it says otherwise.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/valkey/certificates.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "valkey/client/cluster.h"

namespace tbe::test {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;

void Present(Server& server, const Identity& identity) {
  server.Call(
      {"CONFIG", "SET", "tls-cert-file", identity.certificate, "tls-key-file", identity.key});
}

class Tls : public InEmptyDirectory {
 protected:
  Tls() {
    server_.Call({"CONFIG", "SET", "requirepass", "secret"});
    MustPublish(model_, address_);
  }

  // Expects that neither reading nor publishing gets as far as sending the password.
  void ExpectRefusal(StatusCode code, const std::string& words) {
    server_.Call({"CONFIG", "RESETSTAT"});
    for (const absl::Status& status :
         {Serves(address_, model_), Publish(model_, address_, PromptPublish()).status()}) {
      EXPECT_TRUE(IsError(status, code, words));
      EXPECT_FALSE(absl::StrContains(status.message(), "secret")) << status;
    }
    EXPECT_EQ(server_.Info("cmdstat_auth"), "");
  }

  std::string AddressWith(const std::string& host) const {
    return absl::StrReplaceAll(address_, {{"127.0.0.1", host}});
  }

  Authority authority_;
  const ScopedVariable roots_{valkey::kRootsVariable, authority_.certificate()};
  const ScopedVariable password_{valkey::kPasswordVariable, "secret"};
  Server server_{authority_.ServerFlags()};
  const std::string address_ = server_.Address("m");
  const Model model_ = ModelOf(1);
};

TEST_F(Tls, CarriesALargeModelInBothVersionsOfTheProtocol) {
  const Model large = ModelOf(2, 100'000);
  for (const char* protocol : {"TLSv1.2", "TLSv1.3"}) {
    server_.Call({"CONFIG", "SET", "tls-protocols", protocol});
    MustPublish(large, address_);
    EXPECT_OK(Serves(address_, large));
  }
  EXPECT_NE(server_.Info("cmdstat_auth"), "");
}

TEST_F(Tls, AWrongOrUnknownCertificateIsRefusedBeforeThePasswordIsSent) {
  Authority stranger;
  const std::pair<Identity, const char*> cases[] = {
      {stranger.Issue("IP:127.0.0.1"), "not trusted"},
      {authority_.Issue("IP:127.0.0.1", /*days=*/-1), "expired"},
      {authority_.Issue("IP:127.0.0.2,DNS:localhost"), R"(not valid for the name "127.0.0.1")"},
      {authority_.Issue("DNS:127.0.0.1"), "not valid for the name"}};
  for (const auto& [identity, words] : cases) {
    Present(server_, identity);
    ExpectRefusal(StatusCode::kPermissionDenied, words);
  }
}

TEST_F(Tls, AHostNameMustBeInTheCertificate) {
  server_.Call({"CONFIG", "SET", "bind", "127.0.0.1 -::1"});
  EXPECT_TRUE(IsError(Serves(AddressWith("localhost"), model_), StatusCode::kPermissionDenied,
                      R"(not valid for the name "localhost")"));
  Present(server_, authority_.Issue("DNS:localhost,DNS:*.cache.test"));
  EXPECT_OK(Serves(AddressWith("localhost"), model_));
  for (const char* name : {"a.cache.test", "A.Cache.Test."}) {
    const ScopedVariable expected(valkey::kServerNameVariable, name);
    EXPECT_OK(Serves(address_, model_));
  }
  for (const char* name : {"cache.test", "a.b.cache.test", ".cache.test", "."}) {
    const ScopedVariable expected(valkey::kServerNameVariable, name);
    ExpectRefusal(StatusCode::kPermissionDenied, "not valid for the name");
  }
}

TEST_F(Tls, TheSystemsRootsAreTrustedUnlessOthersAreNamed) {
  const Authority stranger;
  const ScopedVariable unset(valkey::kRootsVariable, "");
  {
    const ScopedVariable system("SSL_CERT_FILE", stranger.certificate());
    ExpectRefusal(StatusCode::kPermissionDenied, "those of the file in SSL_CERT_FILE");
  }
  const ScopedVariable system("SSL_CERT_FILE", authority_.certificate());
  EXPECT_OK(Serves(address_, model_));
  const ScopedVariable named(valkey::kRootsVariable, stranger.certificate());
  ExpectRefusal(StatusCode::kPermissionDenied, "those of the file in TBE_REDIS_CA");
}

TEST_F(Tls, TheRootsMayBeABundleFromWindowsOrTheServersOwnCertificate) {
  const Authority stranger;
  const Identity own = authority_.Issue("IP:127.0.0.1");
  Present(server_, own);
  const std::string both = ReadFile(authority_.certificate()) + ReadFile(stranger.certificate());
  WriteFile("roots", "\xEF\xBB\xBF" + absl::StrReplaceAll(both, {{"\n", "\r\n"}}));
  for (const std::string& path : {std::string("roots"), own.certificate}) {
    const ScopedVariable roots(valkey::kRootsVariable, path);
    EXPECT_OK(Serves(address_, model_));
  }
}

TEST_F(Tls, AServerMayRequireAClientCertificate) {
  Authority stranger;
  const Identity own = authority_.Issue("DNS:client");
  const Identity foreign = stranger.Issue("DNS:client");
  WriteFile("both", ReadFile(own.certificate) + ReadFile(own.key));
  for (const char* protocol : {"TLSv1.2", "TLSv1.3"}) {
    server_.Call({"CONFIG", "SET", "tls-auth-clients", "yes", "tls-protocols", protocol});
    ExpectRefusal(StatusCode::kPermissionDenied, "If it needs a client certificate");
    for (const Identity& identity : {own, Identity{"both", ""}}) {
      const ScopedVariable certificate(valkey::kCertificateVariable, identity.certificate);
      const ScopedVariable key(valkey::kKeyVariable, identity.key);
      EXPECT_OK(Serves(address_, model_));
    }
    const ScopedVariable certificate(valkey::kCertificateVariable, foreign.certificate);
    const ScopedVariable key(valkey::kKeyVariable, foreign.key);
    ExpectRefusal(StatusCode::kPermissionDenied, "Check the client certificate");
  }
}

TEST_F(Tls, AFileThatCannotBeUsedIsNamedByItsVariable) {
  WriteFile("text", "not a certificate\n");
  for (const auto& [path, words] : {std::pair("secret", "TBE_REDIS_CA: cannot open it"),
                                    {".", "TBE_REDIS_CA: it is a directory"},
                                    {"text", "TBE_REDIS_CA has no usable certificate"}}) {
    const ScopedVariable roots(valkey::kRootsVariable, path);
    ExpectRefusal(StatusCode::kInvalidArgument, words);
  }
  const Identity own = authority_.Issue("DNS:client");
  const std::pair<Identity, const char*> cases[] = {
      {{own.certificate, ""}, "TBE_REDIS_CERT has no private key"},
      {{"", own.key}, "TBE_REDIS_CERT is not"},
      {{"text", own.key}, "TBE_REDIS_CERT has no usable certificate"},
      {{own.certificate, authority_.Issue("DNS:other").key}, "does not match"},
      {authority_.Issue("DNS:client", 1, "secret"), "passphrase"}};
  for (const auto& [identity, words] : cases) {
    const ScopedVariable certificate(valkey::kCertificateVariable, identity.certificate);
    const ScopedVariable key(valkey::kKeyVariable, identity.key);
    ExpectRefusal(StatusCode::kInvalidArgument, words);
  }
}

TEST_F(Tls, AllCertificatesCanBeReplacedWhileAModelIsOpen) {
  const auto install = [](Authority& authority) {
    const Identity own = authority.Issue("DNS:client");
    WriteFile("roots", ReadFile(authority.certificate()));
    WriteFile("own", ReadFile(own.key) + ReadFile(own.certificate));
  };
  install(authority_);
  const ScopedVariable roots(valkey::kRootsVariable, "roots");
  const ScopedVariable certificate(valkey::kCertificateVariable, "own");
  const Model remote = Must(Model::Load(address_, Uncached()));

  Authority next;
  Present(server_, next.Issue("IP:127.0.0.1"));
  server_.Call(
      {"CONFIG", "SET", "tls-ca-cert-file", next.certificate(), "tls-auth-clients", "yes"});
  install(next);
  EXPECT_NE(server_.Ask({"CLIENT", "KILL", "TYPE", "normal"}), "0");
  EXPECT_OK(ReadAndCompare(remote, model_));
}

TEST_F(Tls, TheWrongSchemeForAPortIsNamed) {
  EXPECT_TRUE(IsError(Serves(absl::StrReplaceAll(address_, {{"rediss", "redis"}}), model_),
                      StatusCode::kUnavailable, "use rediss://"));
  // Such a server may answer with an error, or wait for the rest of a command.
  server_.Call({"CONFIG", "RESETSTAT"});
  const std::string plain = "rediss://127.0.0.1:" + server_.port().text() + "/m";
  Await("the error names TLS", [&] {
    return absl::StrContains(Model::Load(plain, Uncached(milliseconds(100))).status().message(),
                             "Check that its port has TLS");
  });
  EXPECT_EQ(server_.Info("cmdstat_auth"), "");
}

TEST_F(Tls, SendingOnAClosedConnectionRaisesNoSignal) {
  valkey::Cluster cluster(Must(valkey::ParseAddress(address_)));
  ASSERT_OK(cluster.Call({"GET", "a"}, valkey::Clock::now() + std::chrono::seconds(30)).status());
  valkey::Connection connection = cluster.map()->nodes[0]->TakeIdle().value();
  server_.process().Kill();
  static std::atomic<int> signals = 0;
  const auto before = std::signal(SIGPIPE, [](int) { ++signals; });
  Await("the pipe is broken", [&] {
    absl::string_view bytes = "PING\r\n";
    return absl::StrContains(connection.Send(bytes).message(), "Broken pipe");
  });
  std::signal(SIGPIPE, before);
  EXPECT_EQ(signals, 0);
}

TEST_F(Tls, AChildConnectsWhateverItsParentWasDoingAtTheFork) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a child may inherit a lock of the sanitizer's allocator from another thread";
#endif
  const Model remote = Must(Model::Load(address_, Uncached()));
  std::atomic<bool> stop = false;
  std::thread connector([&] {
    while (!stop) EXPECT_OK(Model::Load(address_, Uncached()).status());
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(ReadAndCompare(remote, model_).raw_code());
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  stop = true;
  connector.join();
  EXPECT_OK(ReadAndCompare(remote, model_));
}

TEST(TlsInACluster, TheNodesThatTheClientLearnsOfAreVerifiedToo) {
  Authority authority;
  Authority stranger;
  const ScopedVariable roots(valkey::kRootsVariable, authority.certificate());
  const ScopedVariable password(valkey::kPasswordVariable, "secret");
  Servers servers(2, 0, authority.ServerFlags(authority.Issue("DNS:localhost")));
  servers.CallAll({"CONFIG", "SET", "requirepass", "secret", "bind", "127.0.0.1 -::1"});
  Server& learned = servers.primary(1);
  const std::string address =
      absl::StrReplaceAll(servers.Address("m"), {{"127.0.0.1", "localhost"}});

  // The nodes announce their IP addresses. Either that or the address's host may be certified.
  const Model model = ModelOf(1);
  MustPublish(model, address);
  Present(learned, authority.Issue("IP:127.0.0.1"));
  EXPECT_OK(Serves(address, model));

  for (const Identity& identity :
       {authority.Issue("DNS:other.test"), stranger.Issue("DNS:localhost,IP:127.0.0.1")}) {
    Present(learned, identity);
    learned.Call({"CONFIG", "RESETSTAT"});
    Await("the node is refused", [&] {
      auto remote = Model::Load(address, Uncached(milliseconds(200)));
      const absl::Status status = remote.ok() ? ReadAndCompare(*remote, model) : remote.status();
      EXPECT_FALSE(status.ok());
      return IsError(status, StatusCode::kPermissionDenied,
                     learned.client_port().text() + ": its certificate is not");
    });
    EXPECT_EQ(learned.Info("cmdstat_auth"), "");
  }
}

}  // namespace
}  // namespace tbe::test
