#include "tests/valkey/servers.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tbe::test {
namespace {

constexpr int kSlots = 16384;

void Require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void Flatten(const redisReply& reply, Strings& out) {
  Require(reply.type != REDIS_REPLY_ERROR, reply.str != nullptr ? reply.str : "");
  if (reply.type == REDIS_REPLY_INTEGER) out.push_back(std::to_string(reply.integer));
  if (reply.str != nullptr) out.emplace_back(reply.str, reply.len);
  for (size_t i = 0; i < reply.elements; ++i) Flatten(*reply.element[i], out);
}

int FirstSlot(int primary, int primaries) { return primary * kSlots / primaries; }

}  // namespace

void Await(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    Require(std::chrono::steady_clock::now() < deadline, "waited in vain until " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Process::Process(const Strings& command, const std::string& log) {
  std::vector<char*> argv;
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  const std::string failure = "cannot run " + command[0] + "\n";
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if (getppid() == parent) execvp(argv[0], argv.data());
    _exit(write(output, failure.data(), failure.size()) > 0 ? 127 : 126);
  }
  close(output);
  Require(id_ > 0, failure);
}

Process::~Process() { Kill(); }

void Process::Kill() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
  id_ = 0;
}

void Process::Stop() const {
  Require(id_ != 0 && kill(id_, SIGSTOP) == 0, "cannot stop a process");
  waitpid(id_, nullptr, WUNTRACED);
}

void Process::Resume() const { Require(id_ != 0 && kill(id_, SIGCONT) == 0, "cannot resume"); }

int Process::Terminate() {
  Require(id_ != 0 && kill(id_, SIGTERM) == 0, "cannot signal a process");
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return status;
}

// A server binds with SO_REUSEADDR too, and so can share it with a socket that does not listen.
Port::Port(bool ipv6) : socket_(socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  sockaddr_in6 v6 = {AF_INET6, 0, 0, in6addr_loopback, 0};
  sockaddr* address = ipv6 ? reinterpret_cast<sockaddr*>(&v6) : reinterpret_cast<sockaddr*>(&v4);
  socklen_t size = ipv6 ? sizeof v6 : sizeof v4;
  const int on = 1;
  Require(socket_ >= 0 && bind(socket_, address, size) == 0 &&
              getsockname(socket_, address, &size) == 0 &&
              setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0,
          "cannot reserve a port");
  number_ = ntohs(ipv6 ? v6.sin6_port : v4.sin_port);
}

Port::~Port() { close(socket_); }

Server::Server(const Strings& flags, const std::string& host)
    : host_(host),
      has_tls_(std::count(flags.begin(), flags.end(), "--tls-cert-file") != 0),
      port_(absl::StrContains(host, ':')),
      connection_(nullptr, redisFree) {
  folder_ = std::filesystem::temp_directory_path() / "tbe-valkey-XXXXXX";
  Require(mkdtemp(folder_.data()) != nullptr, "cannot make " + folder_);
  const char* program = std::getenv("TBE_VALKEY_SERVER");
  command_ = {program != nullptr ? program : "valkey-server",
              "--bind",
              host,
              "--port",
              port_.text(),
              "--cluster-port",
              bus_port_.text(),
              "--dir",
              folder_,
              "--save",
              "",
              "--repl-diskless-sync-delay",
              "0"};
  if (has_tls_) command_.insert(command_.end(), {"--tls-port", tls_port_.text()});
  command_.insert(command_.end(), flags.begin(), flags.end());
  Restart();
}

Server::~Server() {
  process_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void Server::Restart() {
  const std::string log = folder_ + "/log";
  process_.reset();
  process_ = std::make_unique<Process>(command_, log);
  Await("the server is ready: see " + log, [&] {
    std::ifstream file(log);
    const std::string text(std::istreambuf_iterator<char>(file), {});
    Require(!absl::StartsWith(text, "cannot run"), text + "Set TBE_VALKEY_SERVER.");
    return absl::StrContains(text, "Ready to accept connections");
  });
  connection_.reset(redisConnect(host_.c_str(), port_.number()));
  Require(connection_->err == 0, connection_->errstr);
}

std::string Server::Address(const std::string& name, const std::string& user) const {
  return absl::StrCat(has_tls_ ? "rediss://" : "redis://", user, user.empty() ? "" : "@",
                      absl::StrContains(host_, ':') ? "[" + host_ + "]" : host_, ":",
                      client_port().number(), "/", name);
}

Strings Server::Call(const Strings& command) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string& word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  const std::unique_ptr<void, void (*)(void*)> reply(
      redisCommandArgv(connection_.get(), static_cast<int>(words.size()), words.data(),
                       sizes.data()),
      freeReplyObject);
  Require(reply != nullptr, command[0] + ": " + connection_->errstr);
  Strings out;
  Flatten(*static_cast<const redisReply*>(reply.get()), out);
  return out;
}

std::string Server::Info(const std::string& field) {
  for (const std::string& line : Strings(absl::StrSplit(Ask({"INFO", "all"}), "\r\n"))) {
    if (absl::StartsWith(line, field + ":")) return line.substr(field.size() + 1);
  }
  return "";
}

Servers::Servers(int primaries, int replicas, const Strings& flags) : primaries_(primaries) {
  const int count = primaries * (1 + replicas);
  Strings all_flags = flags;
  if (count > 1) {
    all_flags.insert(all_flags.end(),
                     {"--cluster-enabled", "yes", "--cluster-ping-interval", "200"});
  }
  for (int i = 0; i < count; ++i) all_.push_back(std::make_unique<Server>(all_flags));
  if (count > 1) FormCluster(replicas);
}

void Servers::FormCluster(int replicas) {
  const int count = static_cast<int>(all_.size());
  for (int i = 0; i < primaries_; ++i) {
    primary(i).Call({"CLUSTER", "ADDSLOTSRANGE", absl::StrCat(FirstSlot(i, primaries_)),
                     absl::StrCat(FirstSlot(i + 1, primaries_) - 1)});
    primary(i).Call({"CLUSTER", "SET-CONFIG-EPOCH", absl::StrCat(i + 1)});
  }
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < i; ++j) {
      all_[i]->Call(
          {"CLUSTER", "MEET", "127.0.0.1", all_[j]->port().text(), all_[j]->bus_port().text()});
    }
  }
  for (int i = 0; i < primaries_ * replicas; ++i) {
    const std::string id = primary(i % primaries_).Ask({"CLUSTER", "MYID"});
    Await("a replica knows its primary",
          [&] { return absl::StrContains(replica(i).Ask({"CLUSTER", "NODES"}), id); });
    replica(i).Call({"CLUSTER", "REPLICATE", id});
  }
  for (const auto& server : all_) {
    Await("the cluster is up", [&] {
      const Strings parts = absl::StrSplit(server->Ask({"CLUSTER", "NODES"}), "slave ");
      return static_cast<int>(parts.size()) == 1 + primaries_ * replicas &&
             absl::StrContains(server->Ask({"CLUSTER", "INFO"}), "cluster_state:ok");
    });
  }
  for (int i = 0; i < primaries_ * replicas; ++i) {
    Await("a replica is online", [&] {
      return replica(i).Info("master_link_status") == "up" &&
             absl::StrContains(primary(i % primaries_).Info(absl::StrCat("slave", i / primaries_)),
                               "online");
    });
  }
}

int Servers::PrimaryOfSlot(int slot) const {
  int i = 0;
  while (slot >= FirstSlot(i + 1, primaries_)) ++i;
  return i;
}

void Servers::CallAll(const Strings& command) {
  for (const auto& server : all_) server->Call(command);
}

Strings Servers::Keys() {
  Strings keys;
  for (int i = 0; i < primaries_; ++i) {
    for (std::string& key : primary(i).Call({"KEYS", "*"})) keys.push_back(std::move(key));
  }
  std::sort(keys.begin(), keys.end());
  return keys;
}

int64_t Servers::UsedMemory() {
  int64_t bytes = 0;
  for (int i = 0; i < primaries_; ++i) {
    primary(i).Call({"CLIENT", "KILL", "TYPE", "normal"});  // all but this one
    bytes += std::stoll(primary(i).Info("used_memory"));
  }
  return bytes;
}

}  // namespace tbe::test
