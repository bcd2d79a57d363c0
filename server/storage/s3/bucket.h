// The calls of S3's API that the server makes.

#ifndef SERVER_STORAGE_S3_BUCKET_H_
#define SERVER_STORAGE_S3_BUCKET_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/http/client.h"
#include "server/storage/s3/signing.h"
#include "server/storage/s3/xml.h"

namespace buildml::server::s3 {

struct Object {
  std::string key;
  int64_t size = 0;
  std::string etag;
  // The time of the last change, which only List fills in.
  absl::Time modified;
};

// A small object's bytes, and the ETag that goes with them.
struct Version {
  std::string bytes;
  std::string etag;
};

// An object on its way up in parts. Nothing shows under its key until it is completed.
struct Upload {
  std::string key;
  std::string id;
  // The upload's start, which only ListUploads fills in; the infinite past where the service does
  // not say.
  absl::Time started = absl::InfinitePast();
};

struct Part {
  // Parts are numbered from 1.
  int64_t number = 0;
  int64_t offset = 0;
  int64_t size = 0;
  std::string etag;
};

// Thread-safe. Keys are relative to the settings' prefix. Calls block. A missing object or upload
// is kNotFound, and every other failure of the service, a refusal included, is kUnavailable: a
// build's upload waits for it to be mended.
class Bucket {
 public:
  using Cancelled = std::function<bool()>;

  explicit Bucket(Settings settings) : settings_(std::move(settings)) {}

  // The bucket's name for messages: "s3://BUCKET/PREFIX".
  std::string name() const;

  absl::StatusOr<Object> Head(const std::string& key) const;
  // Get and Put hold an object in memory, so they are for a few MiB at most.
  absl::StatusOr<std::string> Get(const std::string& key) const;
  absl::StatusOr<std::string> GetRange(const std::string& key, int64_t offset, int64_t size) const;
  absl::Status Stream(const std::string& key, const ByteSink& sink) const;
  absl::Status Put(const std::string& key, const std::string& bytes) const;
  // Uploads the first `size` bytes of the file, in parts if that is more than `part_size`.
  absl::Status PutFile(const std::string& key, int fd, int64_t size,
                       const Cancelled& cancelled = nullptr) const;
  // Also succeeds if the object does not exist.
  absl::Status Delete(const std::string& key) const;
  // Visits the objects under `prefix` in the order of their keys, starting past the key `after`.
  absl::Status List(const std::string& prefix,
                    const std::function<absl::Status(const Object&)>& visit,
                    const std::string& after = "") const;

  // These two give up after about `timeout`.
  absl::StatusOr<Version> GetVersion(const std::string& key, absl::Duration timeout) const;
  // Writes the object if it has `etag` or, when that is empty, if there is none. Returns the new
  // ETag. kAborted: the condition did not hold, though perhaps only because a first try of this
  // call had succeeded. kUnimplemented: the service says that it has no conditional writes.
  absl::StatusOr<std::string> PutIf(const std::string& key, const std::string& bytes,
                                    const std::string& etag, absl::Duration timeout) const;

  // The parts that an object of `size` bytes is uploaded in.
  std::vector<Part> PartsOf(int64_t size) const;
  absl::StatusOr<Upload> StartUpload(const std::string& key) const;
  // The first thousand unfinished uploads under `prefix`.
  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& prefix) const;
  // The parts that have arrived, without their offsets.
  absl::StatusOr<std::vector<Part>> ListParts(const Upload& upload) const;
  absl::Status Complete(const Upload& upload, const std::vector<Part>& parts) const;
  absl::Status Abort(const Upload& upload) const;

  // Signed URLs that work without the keys, for an hour or until those expire. `file_name` may be
  // empty.
  absl::StatusOr<std::string> SignGet(const std::string& key, const std::string& file_name) const;
  absl::StatusOr<std::string> SignPart(const Upload& upload, const Part& part) const;

 private:
  // Signs and sends a request, taking its method and URL from `presign`. `presign.key` is relative
  // to the prefix; an empty one means the bucket itself.
  absl::StatusOr<http::Reply> Send(PresignRequest presign, http::Request request = {}) const;
  absl::StatusOr<std::string> SignForOthers(const PresignRequest& presign) const;
  absl::StatusOr<Element> Ask(PresignRequest presign, http::Request request = {}) const;
  absl::Status PutParts(const Upload& upload, int fd, int64_t size,
                        const Cancelled& cancelled) const;

  const Settings settings_;
};

}  // namespace buildml::server::s3

#endif  // SERVER_STORAGE_S3_BUCKET_H_
