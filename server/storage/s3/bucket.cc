#include "server/storage/s3/bucket.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/percent.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/pause.h"

namespace buildml::server::s3 {
namespace {

constexpr int64_t kMostParts = 10000;
constexpr int kTries = 3;
// A call that is asked to wait for longer fails, since nothing can cancel its wait.
constexpr absl::Duration kLongestWait = absl::Seconds(2);
constexpr Bytes kLargestReply = MiB(16);

http::Request::Method MethodOf(const std::string& name) {
  using Method = http::Request::Method;
  if (name == "HEAD") return Method::kHead;
  if (name == "PUT") return Method::kPut;
  if (name == "POST") return Method::kPost;
  return name == "DELETE" ? Method::kDelete : Method::kGet;
}

// The request borrows `text`.
http::Request WithText(const std::string& text) {
  const auto open = [&text]() -> absl::StatusOr<http::ByteSource> {
    return [rest = text]() mutable { return std::exchange(rest, {}); };
  };
  return {.open_body = open, .body_size = Bytes(std::ssize(text))};
}

// A PUT of the body of `request`. Without the digest, SeaweedFS empties the object if the sender
// dies between the headers and the body. An OpenSSL that forbids MD5 goes without.
absl::StatusOr<PresignRequest> PutOf(const std::string& key, const http::Request& request) {
  PresignRequest put = {"PUT", key};
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> md5(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (md5 == nullptr || EVP_DigestInit_ex(md5.get(), EVP_md5(), nullptr) != 1) return put;
  ASSIGN_OR_RETURN(const http::ByteSource body, request.open_body());
  while (true) {
    ASSIGN_OR_RETURN(const std::string piece, body());
    if (piece.empty()) break;
    BUILDML_CHECK(EVP_DigestUpdate(md5.get(), piece.data(), piece.size()) == 1);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest = {};
  unsigned int size = 0;
  BUILDML_CHECK(EVP_DigestFinal_ex(md5.get(), digest.data(), &size) == 1);
  put.headers["content-md5"] =
      absl::Base64Escape(std::string(digest.begin(), digest.begin() + size));
  return put;
}

http::Request WithSlice(int fd, int64_t offset, int64_t size, const Bucket::Cancelled& cancelled) {
  return {.open_body = http::FileSlice(fd, offset, Bytes(size)),
          .body_size = Bytes(size),
          .cancelled = cancelled};
}

absl::Status StatusOf(const http::Reply& reply, const Keys& keys) {
  if (reply.status / 100 == 2) return absl::OkStatus();
  const Element error = ParseXml(reply.body).value_or(Element());
  const std::string code = error.Text("Code");
  if (reply.status == 404 && code != "NoSuchBucket") return absl::NotFoundError("not found");
  const std::string said = absl::StrReplaceAll(
      error.Text("Message"),
      {{keys.session_token, "***"}, {PercentEncode(keys.session_token), "***"}});
  const std::string message = absl::StrCat(
      "HTTP ", reply.status, code.empty() ? "" : Printable(absl::StrCat(" ", code, ": ", said)));
  if (reply.status == 412 || code == "ConditionalRequestConflict") {
    return absl::AbortedError(message);
  }
  const bool is_passing = reply.status >= 500 || reply.status == 408 || reply.status == 429;
  return is_passing ? absl::UnavailableError(message) : RefusalError(message);
}

// Whether a refusal says that the keys are no longer known, and not that they lack a right.
bool SaysRevoked(const http::Reply& reply) {
  const std::string code = ParseXml(reply.body).value_or(Element()).Text("Code");
  return code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired" ||
         code == "InvalidAccessKeyId";
}

absl::Time TimeOf(const std::string& text, absl::Time otherwise) {
  absl::Time time;
  return absl::ParseTime(absl::RFC3339_full, text, &time, nullptr) ? time : otherwise;
}

Query PartQuery(const Upload& upload, const Part& part) {
  return {{"uploadId", upload.id}, {"partNumber", absl::StrCat(part.number)}};
}

}  // namespace

std::string Bucket::name() const {
  return absl::StrCat("s3://", settings_.bucket, "/", settings_.prefix);
}

absl::StatusOr<http::Reply> Bucket::Send(PresignRequest presign, http::Request request) const {
  const std::string context = absl::StrCat(name(), Printable(presign.key));
  if (!presign.key.empty()) presign.key.insert(0, settings_.prefix);
  request.method = MethodOf(presign.method);
  request.max_body = kLargestReply;
  for (const auto& [header, value] : presign.headers) {
    request.headers.push_back(absl::StrCat(header, ": ", value));
  }
  // Retries passing failures, as S3 expects of its clients, but not if the reply goes to a sink,
  // which cannot take its bytes twice.
  const absl::Time give_up = SteadyNow() + (request.sink ? absl::ZeroDuration() : request.timeout);
  KeySource& source = *settings_.keys;
  for (int tries = 1;; ++tries) {
    const absl::StatusOr<Keys> keys = source.Get(request.cancelled);
    RETURN_IF_ERROR(Annotate(keys.status(), context));
    request.url = Sign(settings_, *keys, settings_.endpoint, presign, absl::Now());
    absl::StatusOr<http::Reply> reply = http::Fetch(request);
    const absl::Status status =
        reply.ok() ? http::WithAskedPause(StatusOf(*reply, *keys), *reply) : reply.status();
    if (status.ok()) return reply;
    if (IsRefusal(status) && tries == 1) {
      // The keys may have been replaced meanwhile, or been read while only some of them were.
      if (SaysRevoked(*reply)) source.OnRevoked(*keys);
      if (source.Get(request.cancelled).value_or(Keys()) != *keys) continue;
    }
    const bool passing =
        reply.ok() ? reply->status >= 500 || reply->status == 429 : absl::IsUnavailable(status);
    const absl::Duration pause =
        std::max(absl::Milliseconds(100) * tries,
                 http::AskedPause(status).value_or(absl::InfinitePast()) - absl::Now());
    if (!passing || tries == kTries || pause > kLongestWait || SteadyNow() >= give_up) {
      return Annotate(
          absl::IsFailedPrecondition(status) ? absl::UnavailableError(status.message()) : status,
          context);
    }
    absl::SleepFor(pause);
  }
}

absl::StatusOr<Element> Bucket::Ask(PresignRequest presign, http::Request request) const {
  ASSIGN_OR_RETURN(const http::Reply reply, Send(std::move(presign), std::move(request)));
  absl::StatusOr<Element> root = ParseXml(reply.body);
  // S3 can answer a slow call with 200, and then report an error in the body.
  if (root.ok() && root->name == "Error")
    root = absl::UnavailableError(Printable(root->Text("Code")));
  if (!root.ok()) return Annotate(root.status(), name());
  return root;
}

absl::StatusOr<Object> Bucket::Head(const std::string& key) const {
  ASSIGN_OR_RETURN(const http::Reply reply, Send({"HEAD", key}));
  Object object = {.key = key, .etag = reply.Header("etag")};
  if (absl::SimpleAtoi(reply.Header("content-length"), &object.size)) return object;
  return absl::UnavailableError(absl::StrCat(name(), key, ": the reply has no size"));
}

absl::StatusOr<std::string> Bucket::Get(const std::string& key) const {
  ASSIGN_OR_RETURN(http::Reply reply, Send({"GET", key}));
  return std::move(reply.body);
}

absl::StatusOr<std::string> Bucket::GetRange(const std::string& key, int64_t offset,
                                             int64_t size) const {
  const std::string range = absl::StrCat("Range: bytes=", offset, "-", offset + size - 1);
  ASSIGN_OR_RETURN(http::Reply reply, Send({"GET", key}, {.headers = {range}}));
  if (reply.status == 206 || offset == 0) return std::move(reply.body);
  return absl::UnavailableError(absl::StrCat(name(), " does not serve ranges"));
}

absl::Status Bucket::Stream(const std::string& key, const ByteSink& sink) const {
  return Send({"GET", key}, {.sink = sink}).status();
}

absl::Status Bucket::Put(const std::string& key, const std::string& bytes) const {
  http::Request request = WithText(bytes);
  ASSIGN_OR_RETURN(PresignRequest put, PutOf(key, request));
  return Send(std::move(put), std::move(request)).status();
}

absl::Status Bucket::PutFile(const std::string& key, int fd, int64_t size,
                             const Cancelled& cancelled) const {
  if (Bytes(size) <= settings_.part_size) {
    http::Request request = WithSlice(fd, 0, size, cancelled);
    ASSIGN_OR_RETURN(PresignRequest put, PutOf(key, request));
    return Send(std::move(put), std::move(request)).status();
  }
  ASSIGN_OR_RETURN(const Upload upload, StartUpload(key));
  absl::Status status = PutParts(upload, fd, size, cancelled);
  if (!status.ok()) Abort(upload).IgnoreError();
  return status;
}

absl::Status Bucket::PutParts(const Upload& upload, int fd, int64_t size,
                              const Cancelled& cancelled) const {
  std::vector<Part> parts = PartsOf(size);
  for (Part& part : parts) {
    ASSIGN_OR_RETURN(const http::Reply reply,
                     Send({"PUT", upload.key, PartQuery(upload, part)},
                          WithSlice(fd, part.offset, part.size, cancelled)));
    part.etag = reply.Header("etag");
  }
  return Complete(upload, parts);
}

absl::Status Bucket::Delete(const std::string& key) const {
  const absl::Status status = Send({"DELETE", key}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status Bucket::List(const std::string& prefix,
                          const std::function<absl::Status(const Object&)>& visit,
                          const std::string& after) const {
  Query query = {{"list-type", "2"}, {"prefix", settings_.prefix + prefix}};
  if (!after.empty()) query["start-after"] = settings_.prefix + after;
  while (true) {
    ASSIGN_OR_RETURN(const Element page, Ask({"GET", "", query}));
    for (const Element& item : page.children) {
      if (item.name != "Contents") continue;
      RETURN_IF_ERROR(
          visit({.key = std::string(absl::StripPrefix(item.Text("Key"), settings_.prefix)),
                 .size = item.Number("Size"),
                 .etag = item.Text("ETag"),
                 .modified = TimeOf(item.Text("LastModified"), absl::Now())}));
    }
    const std::string next = page.Text("NextContinuationToken");
    if (page.Text("IsTruncated") != "true" || next.empty()) return absl::OkStatus();
    query.erase("start-after");
    query["continuation-token"] = next;
  }
}

absl::StatusOr<Version> Bucket::GetVersion(const std::string& key, absl::Duration timeout) const {
  ASSIGN_OR_RETURN(http::Reply reply, Send({"GET", key}, {.timeout = timeout}));
  std::string etag = reply.Header("etag");
  if (etag.empty()) return absl::UnavailableError(absl::StrCat(name(), key, " has no ETag"));
  return Version{std::move(reply.body), std::move(etag)};
}

absl::StatusOr<std::string> Bucket::PutIf(const std::string& key, const std::string& bytes,
                                          const std::string& etag, absl::Duration timeout) const {
  http::Request request = WithText(bytes);
  ASSIGN_OR_RETURN(PresignRequest put, PutOf(key, request));
  put.headers[etag.empty() ? "if-none-match" : "if-match"] = etag.empty() ? "*" : etag;
  request.headers.emplace_back("Expect:");
  request.timeout = timeout;
  const absl::StatusOr<http::Reply> reply = Send(std::move(put), std::move(request));
  if (absl::StrContains(reply.status().message(), "HTTP 501")) {
    return absl::UnimplementedError(reply.status().message());
  }
  RETURN_IF_ERROR(reply.status());
  if (std::string next = reply->Header("etag"); !next.empty()) return next;
  return absl::UnimplementedError(absl::StrCat(name(), key, ": the reply has no ETag"));
}

std::vector<Part> Bucket::PartsOf(int64_t size) const {
  const int64_t each = std::max(settings_.part_size.count(), size / kMostParts + 1);
  std::vector<Part> parts;
  for (int64_t offset = 0; offset < size; offset += each) {
    parts.push_back({std::ssize(parts) + 1, offset, std::min(each, size - offset)});
  }
  return parts;
}

absl::StatusOr<Upload> Bucket::StartUpload(const std::string& key) const {
  ASSIGN_OR_RETURN(const Element reply, Ask({"POST", key, {{"uploads", ""}}}));
  return Upload{key, reply.Text("UploadId")};
}

absl::StatusOr<std::vector<Upload>> Bucket::ListUploads(const std::string& prefix) const {
  const Query query = {{"uploads", ""}, {"prefix", settings_.prefix + prefix}};
  ASSIGN_OR_RETURN(const Element page, Ask({"GET", "", query}));
  std::vector<Upload> uploads;
  for (const Element& item : page.children) {
    if (item.name != "Upload") continue;
    uploads.push_back({std::string(absl::StripPrefix(item.Text("Key"), settings_.prefix)),
                       item.Text("UploadId"),
                       TimeOf(item.Text("Initiated"), absl::InfinitePast())});
  }
  return uploads;
}

absl::StatusOr<std::vector<Part>> Bucket::ListParts(const Upload& upload) const {
  Query query = {{"uploadId", upload.id}};
  std::vector<Part> parts;
  while (true) {
    ASSIGN_OR_RETURN(const Element page, Ask({"GET", upload.key, query}));
    for (const Element& item : page.children) {
      if (item.name != "Part") continue;
      parts.push_back({.number = item.Number("PartNumber"),
                       .size = item.Number("Size"),
                       .etag = item.Text("ETag")});
    }
    const std::string next = page.Text("NextPartNumberMarker");
    if (page.Text("IsTruncated") != "true" || next == query["part-number-marker"]) return parts;
    query["part-number-marker"] = next;
  }
}

absl::Status Bucket::Complete(const Upload& upload, const std::vector<Part>& parts) const {
  Element root = {.name = "CompleteMultipartUpload"};
  for (const Part& part : parts) {
    root.children.push_back(
        {.name = "Part",
         .children = {{"PartNumber", absl::StrCat(part.number)}, {"ETag", part.etag}}});
  }
  const std::string list = WriteXml(root);
  http::Request request = WithText(list);
  request.headers = {"Content-Type: application/xml"};
  request.timeout = absl::Minutes(15);
  return Ask({"POST", upload.key, {{"uploadId", upload.id}}}, std::move(request)).status();
}

absl::Status Bucket::Abort(const Upload& upload) const {
  const absl::Status status = Send({"DELETE", upload.key, {{"uploadId", upload.id}}}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::StatusOr<std::string> Bucket::SignForOthers(const PresignRequest& presign) const {
  const absl::StatusOr<Keys> keys = settings_.keys->Get(nullptr);
  RETURN_IF_ERROR(Annotate(keys.status(), name()));
  return Sign(settings_, *keys, settings_.public_endpoint, presign, absl::Now());
}

absl::StatusOr<std::string> Bucket::SignGet(const std::string& key,
                                            const std::string& file_name) const {
  PresignRequest presign = {"GET", settings_.prefix + key};
  if (!file_name.empty()) {
    // pip reads only the `filename="..."` form, so that is used for any name that needs no escapes.
    const bool plain = std::all_of(file_name.begin(), file_name.end(), [](char c) {
      return c > ' ' && c <= '~' && c != '"' && c != '\\' && c != '%';
    });
    presign.query["response-content-disposition"] =
        plain ? absl::StrCat("attachment;filename=\"", file_name, "\"")
              : absl::StrCat("attachment;filename*=UTF-8''", PercentEncode(file_name));
  }
  return SignForOthers(presign);
}

absl::StatusOr<std::string> Bucket::SignPart(const Upload& upload, const Part& part) const {
  return SignForOthers({"PUT", settings_.prefix + upload.key, PartQuery(upload, part), part.size});
}

}  // namespace buildml::server::s3
