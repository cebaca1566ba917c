// redis://[USER@]HOST[:PORT]/NAME
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tbe::valkey {

inline constexpr char kPasswordVariable[] = "TBE_REDIS_PASSWORD";
inline constexpr int kMaxNameBytes = 256;

struct Endpoint {
  std::string host;
  int port = 0;

  bool operator==(const Endpoint& other) const { return port == other.port && host == other.host; }

  // For messages.
  std::string ToString() const;
};

struct Credentials {
  std::string user;
  std::string password;
};

struct Address {
  Endpoint server;
  std::string name;
  std::optional<Credentials> credentials;

  // For messages: without the credentials, and safe on a terminal.
  std::string ToString() const;
};

// Takes the password from the environment. No error repeats any of `text`, which may hold one.
absl::StatusOr<Address> ParseAddress(absl::string_view text);

// Leaves letters, digits and "-._" as they are, and writes any other byte as %XX.
std::string PercentEncoded(absl::string_view text);
std::optional<std::string> PercentDecoded(absl::string_view text);

}  // namespace tbe::valkey
