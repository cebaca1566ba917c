// This file declares the parser of addresses, which have the form redis://[USER@]HOST[:PORT]/NAME.
// One that begins with rediss:// asks for TLS.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "valkey/client/settings.h"

namespace tbe::valkey {

inline constexpr int kMaxNameBytes = 256;

// An Endpoint is the host and the port of one server.
struct Endpoint {
  std::string host;
  int port = 0;

  bool operator==(const Endpoint& other) const { return port == other.port && host == other.host; }

  // Returns "HOST:PORT" for use in a message.
  std::string ToString() const;
};

// An Address names a published model, and the first server to ask for it.
struct Address {
  Endpoint server;
  std::string name;
  std::optional<Credentials> credentials;
  std::optional<TlsSettings> tls;  // This is set if the address asks for TLS.

  // Returns the address for use in a message. It has no credentials, and is safe on a terminal.
  std::string ToString() const;
};

// Parses `text`, and takes the other settings from the environment. No error repeats any part of
// `text`, because a user may have put a password there.
absl::StatusOr<Address> ParseAddress(absl::string_view text);

// Encoding leaves letters, digits and "-._" as they are, and writes any other byte as %XX. Decoding
// returns nothing if a % is not followed by two hexadecimal digits.
std::string PercentEncoded(absl::string_view text);
std::optional<std::string> PercentDecoded(absl::string_view text);

}  // namespace tbe::valkey
