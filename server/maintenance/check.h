// AdminService.Check.

#ifndef SERVER_MAINTENANCE_CHECK_H_
#define SERVER_MAINTENANCE_CHECK_H_

#include <functional>

#include "buildml/v1/admin.pb.h"
#include "server/access/policy/vault.h"
#include "server/loop/loop.h"
#include "server/maintenance/retention.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Compares the data folder with what its database says, and drops the results that have lost a
// file. Thread-safe.
class IntegrityChecker {
 public:
  IntegrityChecker(Path data_dir, Readers& readers, Loop& loop, BlobStore& blobs, LogStore& logs,
                   Mirrors& mirrors, const Vault& vault, Retention& retention)
      : data_dir_(std::move(data_dir)),
        readers_(readers),
        loop_(loop),
        blobs_(blobs),
        logs_(logs),
        mirrors_(mirrors),
        vault_(vault),
        retention_(retention) {}

  // Blocks until done. Has the errors of AdminService.Check.
  absl::StatusOr<v1::CheckResponse> Check(const v1::CheckRequest& request,
                                          const std::function<bool()>& cancelled);

 private:
  class Pass;

  const Path data_dir_;
  Readers& readers_;
  Loop& loop_;
  BlobStore& blobs_;
  LogStore& logs_;
  Mirrors& mirrors_;
  const Vault& vault_;
  Retention& retention_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_CHECK_H_
