// What the Hub's client needs from libcurl and libcrypto: HTTP requests, and the digests of files.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace gputrain {

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  // This gets the body of a successful response in parts, with the response's status. Without it, the request
  // is a HEAD.
  std::function<void(long status, std::string_view bytes)> on_body;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // By their names in lowercase.
  std::string redirect;                        // The absolute URL to go on to, if there is one.
  std::string failure;                         // Why the exchange broke off, or empty.
  std::int64_t retry_after_s = 0;              // How long the server asks to be left alone.

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

// Makes one request, and follows no redirect.
HttpResponse send_request(const HttpRequest& request);

// Returns the digest of `prefix` followed by the file, in hexadecimal. `algorithm` is "SHA1" or "SHA256".
std::string file_digest(const char* algorithm, const std::string& prefix, const fs::path& file);

}  // namespace gputrain
