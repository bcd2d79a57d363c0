#include "server/storage/db/readers.h"

#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

constexpr size_t kMostIdleReaders = 8;

}  // namespace

Readers::Readers(Path path) : path_(std::move(path)) {}

Readers::~Readers() = default;

absl::Status Readers::Read(const std::function<absl::Status(Database&)>& work) {
  std::unique_ptr<Database> database;
  if (const absl::MutexLock lock(&mutex_); !idle_.empty()) {
    database = std::move(idle_.back());
    idle_.pop_back();
  }
  if (database == nullptr) {
    ASSIGN_OR_RETURN(database, Database::Open(path_, Database::Access::kRead));
  }
  absl::Status status = database->Transact([&] { return work(*database); });
  const absl::MutexLock lock(&mutex_);
  if (idle_.size() < kMostIdleReaders) idle_.push_back(std::move(database));
  return status;
}

}  // namespace buildml::server
