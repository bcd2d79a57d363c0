#include "server/publish/destinations/sent_files.h"

#include "server/publish/index/catalog.h"

namespace buildml::server::publish {

absl::StatusOr<std::optional<SentFile>> SentFiles::Find(const std::string& file_name) const {
  const std::string plain = IdentityOf(file_name);
  ASSIGN_OR_RETURN(std::optional<SentFile> found, readers_.Get(FindSentFile, destination_, plain));
  // A tarball is recorded under its name or, if it was checked as an sdist, under that identity.
  const std::string as_sdist = DistributionIdentityOf(file_name);
  if (as_sdist == plain) return found;
  ASSIGN_OR_RETURN(std::optional<SentFile> sdist,
                   readers_.Get(FindSentFile, destination_, as_sdist));
  if (sdist && (!found || sdist->state >= found->state)) return sdist;
  return found;
}

absl::Status SentFiles::Check(const PublishFiles& files) const {
  for (const PublishFile& item : files) {
    if (item.is_bundle) continue;
    ASSIGN_OR_RETURN(const std::optional<SentFile> known, Find(item.file.file_name()));
    if (known && known->state != SentState::kSending &&
        known->file.sha256() != item.file.sha256()) {
      return index::OtherBytes(destination_, known->file.file_name(), known->file.sha256(),
                               item.file.sha256());
    }
  }
  return absl::OkStatus();
}

absl::Status SentFiles::MarkSending(const v1::IndexFile& file) {
  RETURN_IF_ERROR(
      loop_.Call([&](LoopContext& ctx) { return Write(ctx.database, file, SentState::kSending); }));
  return loop_.barrier().Wait(stopped_);
}

absl::Status SentFiles::Send(const v1::IndexFile& file, const std::function<absl::Status()>& send) {
  RETURN_IF_ERROR(MarkSending(file));
  RETURN_IF_ERROR(send());
  return loop_.Call([&](LoopContext& ctx) { return Write(ctx.database, file, SentState::kSent); });
}

absl::Status SentFiles::MarkWhole(const PublishFiles& files) {
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
    for (const PublishFile& item : files)
      RETURN_IF_ERROR(Write(ctx.database, item.file, SentState::kWhole));
    return absl::OkStatus();
  }));
  return loop_.barrier().Wait(stopped_);
}

absl::Status SentFiles::Write(Database& database, const v1::IndexFile& file,
                              SentState state) const {
  return SaveSentFile(database, destination_, IdentityOf(file), {state, file});
}

}  // namespace buildml::server::publish
