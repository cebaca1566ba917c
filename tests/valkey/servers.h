// Real servers on loopback, for tests and benchmarks. They die with the thread that started them.
// What goes wrong here is thrown.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "hiredis/hiredis.h"

namespace tbe::test {

using Strings = std::vector<std::string>;

// Asks until `condition` holds, for half a minute at most.
void Await(const std::string& what, const std::function<bool()>& condition);

// A process that dies with this object. Its output goes to the file `log`.
class Process {
 public:
  Process(const Strings& command, const std::string& log);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // These two return once it has taken effect.
  void Kill();
  void Stop() const;
  void Resume() const;

  // Sends SIGTERM, and returns the status that waitpid then gives.
  int Terminate();

 private:
  pid_t id_;
};

// A port that no other program gets. Connections to it are refused until a server listens there.
class Port {
 public:
  explicit Port(bool ipv6 = false);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  int number() const { return number_; }
  std::string text() const { return std::to_string(number_); }

 private:
  int socket_;
  int number_ = 0;
};

// A Server runs the program that TBE_VALKEY_SERVER names, or else valkey-server on PATH. If its
// flags have --tls-cert-file, its address leads to a second port, which has TLS.
class Server {
 public:
  explicit Server(const Strings& flags = {}, const std::string& host = "127.0.0.1");
  ~Server();

  std::string Address(const std::string& name, const std::string& user = "") const;
  const Port& port() const { return port_; }
  const Port& client_port() const { return has_tls_ ? tls_port_ : port_; }
  const Port& bus_port() const { return bus_port_; }

  // The reply's strings and numbers, in order.
  Strings Call(const Strings& command);
  std::string Ask(const Strings& command) { return Call(command).at(0); }

  // A field of INFO, or "".
  std::string Info(const std::string& field);

  Process& process() { return *process_; }

  // Starts it again on the same port, with only the keys that SAVE has written.
  void Restart();

 private:
  std::string host_;
  bool has_tls_;
  Port port_;
  Port tls_port_;
  Port bus_port_;
  std::string folder_;
  Strings command_;
  std::unique_ptr<Process> process_;
  std::unique_ptr<redisContext, void (*)(redisContext*)> connection_;
};

// One server alone, or a cluster in which each primary has the same number of replicas.
class Servers {
 public:
  explicit Servers(int primaries = 1, int replicas = 0, const Strings& flags = {});

  std::string Address(const std::string& name) const { return all_[0]->Address(name); }

  // As they were at the start. Primary i has the i-th range of slots.
  int primaries() const { return primaries_; }
  Server& primary(int i) { return *all_[i]; }
  Server& replica(int i) { return *all_[primaries_ + i]; }
  int PrimaryOfSlot(int slot) const;

  void CallAll(const Strings& command);

  // Of all primaries, in order.
  Strings Keys();

  // The primaries' used_memory. It closes their clients' connections, whose buffers would count.
  int64_t UsedMemory();

 private:
  void FormCluster(int replicas);

  int primaries_;
  std::vector<std::unique_ptr<Server>> all_;
};

}  // namespace tbe::test
