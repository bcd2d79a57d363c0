// The `quota` commands.

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "buildml/v1/quotas.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "client/report/json.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

using QuotaStub = v1::QuotaService::Stub;

constexpr int64_t kUnlimitedQuota = -1;

absl::StatusOr<int64_t> ParseQuotaCount(absl::string_view text) {
  if (text == "unlimited") return kUnlimitedQuota;
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return absl::InvalidArgumentError(Quote(text) + " is not a whole number or \"unlimited\"");
}

absl::StatusOr<int64_t> ParseQuotaCpus(absl::string_view text) {
  if (text == "unlimited") return kUnlimitedQuota;
  if (text == "0") return 0;
  return ParseMillicpus(text);
}

absl::StatusOr<int64_t> ParseQuotaSize(absl::string_view text) {
  if (text == "unlimited") return kUnlimitedQuota;
  ASSIGN_OR_RETURN(const Bytes size, ParseBytes(text));
  return size.count();
}

struct QuotaFlag {
  const char* name;
  // In v1::QuotaLimits.
  const char* field;
  const char* value;
  absl::StatusOr<int64_t> (*parse)(absl::string_view);
  const char* help;
};

constexpr std::array<QuotaFlag, 6> kQuotaFlags = {{
    {"--queued-jobs", "queued_jobs", "N", ParseQuotaCount, "The most jobs that have yet to start"},
    {"--cpus", "millicpus", "N", ParseQuotaCpus, "The share of CPUs, past which it borrows"},
    {"--accelerators", "accelerators", "N", ParseQuotaCount,
     "The share of accelerators, past which it borrows"},
    {"--max-cpus", "max_millicpus", "N", ParseQuotaCpus, "The most CPUs, even on an idle fleet"},
    {"--max-accelerators", "max_accelerators", "N", ParseQuotaCount,
     "The most accelerators, even on an idle fleet"},
    {"--stored", "stored_bytes", "SIZE", ParseQuotaSize, "The most artifacts and logs"},
}};

struct QuotaArguments {
  std::string kind;
  std::string name;
  bool is_default = false;
  // By the index in kQuotaFlags: the values for `set`, and the limits that `clear` names.
  std::array<std::optional<int64_t>, kQuotaFlags.size()> values;
  std::array<bool, kQuotaFlags.size()> cleared = {};
};

absl::StatusOr<v1::QuotaOwner> QuotaOwnerOf(const QuotaArguments& arguments) {
  if (arguments.name.empty() && !arguments.is_default) {
    return absl::InvalidArgumentError(absl::StrCat(
        "name the ", arguments.kind == "token" ? "token" : "repository", ", or pass --default"));
  }
  v1::QuotaOwner owner;
  owner.set_kind(v1::OWNER_KIND_REPOSITORY);
  if (arguments.kind == "forks") owner.set_kind(v1::OWNER_KIND_FORKS);
  if (arguments.kind == "token") owner.set_kind(v1::OWNER_KIND_TOKEN);
  owner.set_name(arguments.name);
  return owner;
}

// In `own_limits`, a limit that was not set is left out, since zero is a limit too.
Json QuotaJson(const v1::Quota& quota) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  const google::protobuf::Reflection& reflection = *v1::QuotaLimits::GetReflection();
  reflection.ListFields(quota.own_limits(), &fields);
  Json own;
  for (const google::protobuf::FieldDescriptor* const field : fields) {
    own = own.With(field->name(), Json(reflection.GetInt64(quota.own_limits(), field)));
  }
  return Json(quota).With("own_limits", own);
}

// As in "96 (share 64, max 128)". A default has no usage.
Table::Cell QuotaCell(const v1::Quota& quota, int64_t used, int64_t share, int64_t most,
                      const std::function<std::string(int64_t)>& format) {
  std::vector<std::string> limits;
  if (share != kUnlimitedQuota) limits.push_back("share " + format(share));
  if (most != kUnlimitedQuota) limits.push_back("max " + format(most));
  const std::string text = absl::StrJoin(limits, ", ");
  if (!quota.has_usage()) return {limits.empty() ? "unlimited" : text};
  Table::Cell cell = {limits.empty() ? format(used) : absl::StrCat(format(used), " (", text, ")")};
  if (share != kUnlimitedQuota && used > share) cell.style = Style::kYellow;
  if (most != kUnlimitedQuota && used >= most) cell.style = Style::kRed;
  return cell;
}

std::string QuotasText(const std::vector<v1::Quota>& quotas, const Canvas& canvas) {
  const auto count = [](int64_t number) { return absl::StrCat(number); };
  const auto size = [](int64_t bytes) { return FormatBytes(Bytes(bytes)); };
  Table table({"KIND", "OWNER", "QUEUED JOBS", "CPUS", "ACCELERATORS", "STORED"});
  for (const v1::Quota& quota : quotas) {
    const v1::QuotaOwner& owner = quota.owner();
    const v1::QuotaLimits& limits = quota.limits();
    const v1::QuotaUsage& usage = quota.usage();
    const char* kind = owner.kind() == v1::OWNER_KIND_FORKS ? "forks" : "repo";
    if (owner.kind() == v1::OWNER_KIND_TOKEN) kind = "token";
    table.Add(
        {{kind},
         owner.name().empty() ? Table::Cell{"(default)", Style::kDim} : Table::Cell{owner.name()},
         QuotaCell(quota, usage.queued_jobs(), kUnlimitedQuota, limits.queued_jobs(), count),
         QuotaCell(quota, usage.millicpus(), limits.millicpus(), limits.max_millicpus(),
                   FormatMillicpus),
         QuotaCell(quota, usage.accelerators(), limits.accelerators(), limits.max_accelerators(),
                   count),
         QuotaCell(quota, usage.stored_bytes(), kUnlimitedQuota, limits.stored_bytes(), size)});
  }
  return table.Text(canvas);
}

Exit PrintQuota(const Options& options, const v1::Quota& quota, Console& console) {
  console.Print(options.json ? QuotaJson(quota).Document()
                             : QuotasText({quota}, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> QuotaListCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto quotas,
                   AskPages(server, &QuotaStub::ListQuotas, v1::ListQuotasRequest(),
                            &v1::ListQuotasResponse::mutable_quotas));
  std::vector<Json> items;
  items.reserve(quotas.size());
  for (const v1::Quota& quota : quotas) items.push_back(QuotaJson(quota));
  console.Print(options.json ? Json(items).Document() : QuotasText(quotas, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> QuotaShowCommand(const Options& options, const QuotaArguments& arguments,
                                      Console& console) {
  v1::ListQuotasRequest request;
  ASSIGN_OR_RETURN(*request.mutable_owner(), QuotaOwnerOf(arguments));
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, Ask(server, &QuotaStub::ListQuotas, request));
  if (reply.quotas().empty()) return absl::DataLossError("the server's reply has no quota");
  return PrintQuota(options, reply.quotas(0), console);
}

absl::StatusOr<Exit> QuotaSetCommand(const Options& options, const QuotaArguments& arguments,
                                     Console& console) {
  v1::SetQuotaRequest request;
  ASSIGN_OR_RETURN(*request.mutable_owner(), QuotaOwnerOf(arguments));
  for (size_t index = 0; index < kQuotaFlags.size(); ++index) {
    if (!arguments.values[index]) continue;
    v1::QuotaLimits::GetReflection()->SetInt64(
        request.mutable_limits(),
        v1::QuotaLimits::descriptor()->FindFieldByName(kQuotaFlags[index].field),
        *arguments.values[index]);
  }
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, Ask(server, &QuotaStub::SetQuota, request));
  return PrintQuota(options, reply.quota(), console);
}

absl::StatusOr<Exit> QuotaClearCommand(const Options& options, const QuotaArguments& arguments,
                                       Console& console) {
  v1::ClearQuotaRequest request;
  ASSIGN_OR_RETURN(*request.mutable_owner(), QuotaOwnerOf(arguments));
  for (size_t index = 0; index < kQuotaFlags.size(); ++index) {
    if (arguments.cleared[index]) request.add_fields(kQuotaFlags[index].field);
  }
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto reply, AskOnce(server, &QuotaStub::ClearQuota, request));
  return PrintQuota(options, reply.quota(), console);
}

}  // namespace

void AddQuotaCommands(const Command& root, Options& options) {
  const Command quota =
      root.AddOnline("quota", "Manage the quotas of repositories, their forks and tokens");
  const auto arguments = std::make_shared<QuotaArguments>();
  const auto add = [&](const char* name, const char* help, auto* function) {
    const Command command = quota.AddOnline(name, help, Bind(function, options, arguments));
    command.Text("KIND", "", arguments->kind, "The kind of owner")
        .OneOf({"repo", "forks", "token"})
        .Required();
    const Flag owner = command.Text("NAME", "", arguments->name, "The repository or the token");
    command.Switch("--default", arguments->is_default, "The default for every owner of the kind")
        .Excludes(owner);
    return command;
  };
  quota.AddOnline("ls", "List quotas, with what each owner uses", Bind(QuotaListCommand, options));
  add("show", "Show one owner's quota and what it uses", QuotaShowCommand);
  const Command set = add("set", "Set limits; each also takes \"unlimited\"", QuotaSetCommand);
  const Command clear = add(
      "clear", "Put the limits that are named, or all, back to their defaults", QuotaClearCommand);
  for (size_t index = 0; index < kQuotaFlags.size(); ++index) {
    const QuotaFlag& flag = kQuotaFlags[index];
    set.Parsed(flag.name, flag.value, arguments->values[index], flag.parse, flag.help);
    clear.Switch(flag.name, arguments->cleared[index], flag.help);
  }
}

}  // namespace buildml::client
