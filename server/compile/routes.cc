#include "server/compile/routes.h"

#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/percent.h"
#include "server/compile/address.h"

namespace buildml::server::compile {
namespace {

// A request that has been let in.
struct Admitted {
  Address address;
  View view;
  // Empty for a user's token.
  std::string attempt_id;
};

// sccache reads and writes this file when it starts, to learn what it may do.
bool IsSccacheProbe(const Address& address) { return address.name.ends_with("/.sccache_check"); }

HttpReply WriteError(const absl::Status& error) {
  HttpReply reply = ErrorReply(error);
  // Bazel would send the entry again after a 503.
  if (absl::IsResourceExhausted(error)) reply.status = 413;
  return reply;
}

class Handlers {
 public:
  Handlers(Store& store, const AttemptAccess& attempts, const EnteredAttempts& entered,
           const Access& access)
      : store_(store), attempts_(attempts), entered_(entered), access_(access) {}

  HttpReply Get(const HttpRequest& request) const {
    const absl::StatusOr<Admitted> admitted = Admit(request);
    if (!admitted.ok()) return ErrorReply(admitted.status());
    const Address& address = admitted->address;
    if (const absl::Status named = address.CheckIsEntry(); !named.ok()) return ErrorReply(named);
    if (IsSccacheProbe(address)) return {404, "not found\n"};
    absl::StatusOr<Hit> hit = store_.Read(
        admitted->view, address.name, [&request](const auto&) { return request.method != "HEAD"; });
    // A bucket that is down gives misses, since an error could fail the build.
    if (!hit.ok()) return ErrorReply(absl::NotFoundError(hit.status().message()));
    // A job chose these bytes, so no browser may show or run them, and no proxy may share them.
    HttpReply reply = {.content_type = "application/octet-stream",
                       .headers = {{"Content-Disposition", "attachment"},
                                   {"Content-Security-Policy", "default-src 'none'; sandbox"},
                                   {"Cache-Control", "no-store"}},
                       .length = hit->size};
    if (std::ssize(hit->start) == hit->size) {
      reply.body = std::move(hit->start);
    } else {
      reply.reader = [handlers = *this, request, hit = *std::move(hit)](
                         int64_t offset, size_t most) -> absl::StatusOr<std::string> {
        RETURN_IF_ERROR(handlers.Admit(request).status());
        return hit.ReadAt(offset, most);
      };
    }
    return reply;
  }

  std::variant<HttpReply, BodyReceiver> Put(const HttpRequest& request) const {
    absl::StatusOr<BodyReceiver> receiver = BeginPut(request);
    if (!receiver.ok()) return WriteError(receiver.status());
    return *std::move(receiver);
  }

  // Says that every folder exists, so that sccache makes none before it writes.
  HttpReply FindProperties(const HttpRequest& request) const {
    if (const auto admitted = Admit(request); !admitted.ok()) return ErrorReply(admitted.status());
    return {.status = 207,
            .body = absl::StrCat(
                R"(<?xml version="1.0"?><D:multistatus xmlns:D="DAV:"><D:response><D:href>)",
                PercentEncodePath(request.path),
                "</D:href><D:propstat><D:prop><D:resourcetype><D:collection/></D:resourcetype>"
                "<D:getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</D:getlastmodified></D:prop>"
                "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"),
            .content_type = "application/xml"};
  }

 private:
  absl::StatusOr<Admitted> Admit(const HttpRequest& request) const {
    const std::string authorization = request.Header("authorization");
    ASSIGN_OR_RETURN(const std::string secret, SecretIn(authorization));
    Admitted admitted;
    if (AttemptAccess::IsToken(secret)) {
      ASSIGN_OR_RETURN(const TokenHolder holder, attempts_.CheckToken(secret));
      admitted.view = holder.view;
      admitted.attempt_id = holder.attempt_id;
      ASSIGN_OR_RETURN(admitted.address, Address::Parse(request.rest));
      if (admitted.address.repository == admitted.view.repository) return admitted;
      return absl::PermissionDeniedError("the token is for another repository's compiler cache");
    }
    ASSIGN_OR_RETURN(const Caller caller, access_.Authenticate(authorization));
    ASSIGN_OR_RETURN(admitted.address, Address::Parse(request.rest));
    RETURN_IF_ERROR(caller.CheckSees(admitted.address.repository));
    admitted.view = {admitted.address.repository, kProtectedScope};
    return admitted;
  }

  absl::StatusOr<Admitted> AdmitToWrite(const HttpRequest& request) const {
    ASSIGN_OR_RETURN(Admitted admitted, Admit(request));
    if (admitted.attempt_id.empty()) {
      return absl::PermissionDeniedError("only a job's own token writes to the compiler cache");
    }
    const absl::Status allowed = entered_.CheckNotEntered(admitted.attempt_id);
    if (!allowed.ok()) return absl::PermissionDeniedError(allowed.message());
    return admitted;
  }

  absl::StatusOr<BodyReceiver> BeginPut(const HttpRequest& request) const {
    ASSIGN_OR_RETURN(const Admitted admitted, AdmitToWrite(request));
    RETURN_IF_ERROR(admitted.address.CheckIsEntry());
    if (IsSccacheProbe(admitted.address)) {
      return BodyReceiver{.take = [](absl::string_view) { return std::optional<HttpReply>(); },
                          .finish = [] { return HttpReply{201}; }};
    }
    std::optional<int64_t> size;
    if (int64_t stated = 0; absl::SimpleAtoi(request.Header("content-length"), &stated)) {
      size = stated;
    }
    ASSIGN_OR_RETURN(const std::shared_ptr<Store::Writer> writer,
                     store_.Write(admitted.view, admitted.address.name, size));
    const auto take = [writer](absl::string_view bytes) -> std::optional<HttpReply> {
      const absl::Status status = writer->Append(bytes);
      if (status.ok()) return std::nullopt;
      return WriteError(status);
    };
    const auto finish = [handlers = *this, request, writer] {
      // The attempt may have ended or been entered while the body came.
      absl::Status status = handlers.AdmitToWrite(request).status();
      if (status.ok()) status = writer->Commit();
      return status.ok() ? HttpReply{201} : WriteError(status);
    };
    return BodyReceiver{take, finish};
  }

  Store& store_;
  const AttemptAccess& attempts_;
  const EnteredAttempts& entered_;
  const Access& access_;
};

}  // namespace

void AddRoutes(Store& store, const AttemptAccess& attempts, const EnteredAttempts& entered,
               const Access& access, HttpRoutes& routes) {
  const Handlers handlers(store, attempts, entered, access);
  routes.push_back(
      {.path = kRoutePath, .is_prefix = true, .handle = std::bind_front(&Handlers::Get, handlers)});
  // The store has its own limit on an entry's size.
  routes.push_back({.method = "PUT",
                    .path = kRoutePath,
                    .is_prefix = true,
                    .max_body = Bytes(std::numeric_limits<int64_t>::max()),
                    .limit_name = "compile_cache.max_size",
                    .receive = std::bind_front(&Handlers::Put, handlers)});
  routes.push_back({.method = "PROPFIND",
                    .path = kRoutePath,
                    .is_prefix = true,
                    .handle = std::bind_front(&Handlers::FindProperties, handlers),
                    .max_body = KiB(16),
                    .limit_name = "a fixed limit"});
}

}  // namespace buildml::server::compile
