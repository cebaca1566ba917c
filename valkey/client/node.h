// This file declares what the client keeps for each server.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "valkey/client/address.h"
#include "valkey/client/connection.h"

namespace tbe::valkey {

// A Node is one server, with a pool of the connections to it that are not in use. Any number of
// threads may use it.
class Node {
 public:
  explicit Node(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  const Endpoint& endpoint() const { return endpoint_; }

  // A node is suspect if the last exchange with it failed.
  bool is_suspect() const { return is_suspect_; }
  unsigned failures() const { return failures_; }

  // Takes a connection from the pool, if there is one. It is logged in, and no reply is due on it.
  std::optional<Connection> TakeIdle() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::nullopt;
    Connection connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  // Records that an exchange succeeded, and returns its connection to the pool.
  void Succeeded(Connection connection) {
    is_suspect_ = false;
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(connection));
  }

  // Records that a new connection could not log in. The pool is kept, because its connections stay
  // logged in when a password or a certificate changes.
  void LoginFailed() {
    is_suspect_ = true;
    ++failures_;
  }

  // Records that an exchange failed in another way, and empties the pool. Whatever broke one
  // connection has probably broken the others too.
  void Failed() {
    LoginFailed();
    const std::lock_guard lock(mutex_);
    idle_.clear();
  }

 private:
  const Endpoint endpoint_;
  std::atomic<bool> is_suspect_ = false;
  std::atomic<unsigned> failures_ = 0;
  std::mutex mutex_;
  std::vector<Connection> idle_;  // Guarded by mutex_.
};

}  // namespace tbe::valkey
