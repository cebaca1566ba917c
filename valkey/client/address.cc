#include "valkey/client/address.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;

bool IsPlain(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; }

absl::Status Malformed(absl::string_view why) {
  return InvalidArgument("the address is not of the form redis://[USER@]HOST[:PORT]/NAME: ", why);
}

// Returns whether the text after "://" holds a password. It also finds one that contains a slash,
// and so seems to run into the name, and one that is given as a query.
bool HasPassword(absl::string_view rest) {
  const size_t at = rest.substr(0, rest.rfind('/')).rfind('@');
  return (at != kNowhere && rest.find(':') < at) || absl::StrContainsIgnoreCase(rest, "password=");
}

absl::StatusOr<std::string> Decode(absl::string_view text) {
  std::optional<std::string> decoded = PercentDecoded(text);
  if (!decoded) return Malformed("a % is not followed by two hex digits. Write it as %25");
  return *std::move(decoded);
}

absl::StatusOr<Endpoint> ParseServer(absl::string_view text) {
  constexpr int kDefaultPort = 6379;
  const bool is_ipv6 = absl::ConsumePrefix(&text, "[");
  const size_t end = text.find(is_ipv6 ? ']' : ':');
  if (is_ipv6 && end == kNowhere) return Malformed("its [ is not closed");
  Endpoint server = {"", kDefaultPort};
  TBE_ASSIGN_OR_RETURN(server.host, Decode(text.substr(0, end)));
  const auto fits = [&](char c) { return IsPlain(c) || (is_ipv6 && (c == ':' || c == '%')); };
  if (server.host.empty() || server.host.size() > 255 ||
      !std::all_of(server.host.begin(), server.host.end(), fits)) {
    return Malformed("HOST is neither a host name, an IPv4 address nor an [IPv6 address]");
  }
  absl::string_view port = end == kNowhere ? "" : text.substr(end + (is_ipv6 ? 1 : 0));
  if (port.empty()) return server;
  if (!absl::ConsumePrefix(&port, ":") || port.find_first_not_of("0123456789") != kNowhere ||
      !absl::SimpleAtoi(port, &server.port) || server.port < 1 || server.port > 65535) {
    return Malformed("PORT is not from 1 to 65535");
  }
  return server;
}

}  // namespace

std::string Endpoint::ToString() const {
  const std::string text = absl::StrReplaceAll(PercentEncoded(host), {{"%3A", ":"}});
  return absl::StrCat(absl::StrContains(host, ':') ? "[" + text + "]" : text, ":", port);
}

std::string Address::ToString() const {
  return absl::StrCat(tls ? "rediss://" : "redis://", server.ToString(), "/", PercentEncoded(name));
}

absl::StatusOr<Address> ParseAddress(absl::string_view text) {
  const size_t scheme_end = text.find("://");
  const std::string scheme = absl::AsciiStrToLower(text.substr(0, scheme_end));
  const bool has_tls = scheme == "rediss" || scheme == "valkeys";
  if (scheme_end == kNowhere || (!has_tls && scheme != "redis" && scheme != "valkey")) {
    return Malformed("it does not begin with redis://, or with rediss:// for TLS");
  }
  const absl::string_view rest = text.substr(scheme_end + 3);
  if (HasPassword(rest)) {
    return InvalidArgument("an address must not hold a password: put it in ", kPasswordVariable,
                           " in the environment");
  }

  Address address;
  auto [authority, name] = std::pair<absl::string_view, absl::string_view>(
      absl::StrSplit(rest, absl::MaxSplits('/', 1)));
  std::string user;
  if (const size_t at = authority.rfind('@'); at != kNowhere) {
    TBE_ASSIGN_OR_RETURN(user, Decode(authority.substr(0, at)));
    authority.remove_prefix(at + 1);
  }
  TBE_ASSIGN_OR_RETURN(address.server, ParseServer(authority));
  TBE_ASSIGN_OR_RETURN(address.name, Decode(name));
  if (address.name.empty() || address.name.size() > kMaxNameBytes) {
    return Malformed(absl::StrCat("NAME must have 1 to ", kMaxNameBytes, " bytes"));
  }
  TBE_ASSIGN_OR_RETURN(address.credentials, Credentials::FromEnvironment(user));
  if (has_tls) {
    TBE_ASSIGN_OR_RETURN(address.tls, TlsSettings::FromEnvironment(address.server.host));
  }
  return address;
}

std::string PercentEncoded(absl::string_view text) {
  std::string encoded;
  for (const char c : text) {
    if (IsPlain(c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

std::optional<std::string> PercentDecoded(absl::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i];
      continue;
    }
    if (text.size() - i < 3) return std::nullopt;
    const char* digits = &text[i + 1];
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return std::nullopt;
    decoded += static_cast<char>(byte);
    i += 2;
  }
  return decoded;
}

}  // namespace tbe::valkey
