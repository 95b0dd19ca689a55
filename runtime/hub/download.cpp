#include "runtime/hub/download.hpp"

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {
namespace {

struct Exchange {
  const HttpRequest& request;
  std::unique_ptr<CURL, void (*)(CURL*)> curl{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response;
  std::exception_ptr error;  // An exception must not pass through libcurl.

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    const std::string_view line(data, size);
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos)
      static_cast<Exchange*>(self)->response.headers[lowercase(line.substr(0, colon))] =
          trimmed(line.substr(colon + 1));
    return size;
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    long status = 0;
    curl_easy_getinfo(exchange.curl.get(), CURLINFO_RESPONSE_CODE, &status);
    try {
      if (status / 100 == 2) exchange.request.on_body(status, {data, size});
      return size;
    } catch (...) {
      exchange.error = std::current_exception();
      return 0;
    }
  }
};

}  // namespace

HttpResponse send_request(const HttpRequest& request) {
  Exchange exchange{request};
  CURL* curl = exchange.curl.get();
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers)
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 60L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Exchange::on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  // The curl command and Python's clients read these variables, but the library itself does not. The last one
  // wins.
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const std::string bundle = text_variable(name); !bundle.empty())
      curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  if (const std::string folder = text_variable("SSL_CERT_DIR"); !folder.empty())
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  const CURLcode code = curl_easy_perform(curl);
  if (exchange.error) std::rethrow_exception(exchange.error);
  HttpResponse& response = exchange.response;
  if (code != CURLE_OK) response.failure = curl_easy_strerror(code);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after_s = retry_after;
  return response;
}

std::string file_digest(const char* algorithm, const std::string& prefix, const fs::path& file) {
  constexpr std::size_t block_bytes = 1 << 20;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), EVP_get_digestbyname(algorithm));
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  const InputFile input(file, "the download");
  for (std::uint64_t offset = 0; offset < input.size(); offset += block_bytes) {
    const std::string block = input.read_string(offset, block_bytes);
    EVP_DigestUpdate(context.get(), block.data(), block.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace gputrain
