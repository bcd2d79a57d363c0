#include "launcher/pod/user.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/api/pod_link.h"
#include "launcher/pod/system.h"

namespace buildml::pod {
namespace {

constexpr char kUsersFile[] = "/etc/passwd";
constexpr char kGroupsFile[] = "/etc/group";
constexpr char kSpareHome[] = "/buildml/home";

struct User {
  std::string name;
  uid_t id = 0;
  gid_t group = 0;
  std::string home;
};

// Calls `take` with each entry that `next` reads from the file. The C library's look-ups would load
// the image's own libraries, which a static program cannot use.
template <typename Entry, typename Take>
void ForEachEntry(const char* path, Entry* (*next)(FILE*), Take take) {
  FILE* const file = std::fopen(path, "re");
  if (file == nullptr) return;
  while (const Entry* const entry = next(file)) take(*entry);
  std::fclose(file);
}

std::optional<User> FindUser(const std::string& name) {
  const std::optional<uid_t> number = ParseNumber<uid_t>(name);
  std::optional<User> found;
  ForEachEntry(kUsersFile, fgetpwent, [&](const passwd& entry) {
    if (found || (number ? entry.pw_uid != *number : entry.pw_name != name)) return;
    found = {entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir ? entry.pw_dir : ""};
  });
  return found;
}

std::optional<gid_t> FindGroup(const std::string& name) {
  const std::optional<gid_t> number = ParseNumber<gid_t>(name);
  std::optional<gid_t> found;
  ForEachEntry(kGroupsFile, fgetgrent, [&](const group& entry) {
    if (!found && (number ? entry.gr_gid == *number : entry.gr_name == name)) found = entry.gr_gid;
  });
  return found;
}

std::set<gid_t> GroupsThatList(const std::string& user) {
  std::set<gid_t> groups;
  ForEachEntry(kGroupsFile, fgetgrent, [&](const group& entry) {
    for (char** member = entry.gr_mem; member != nullptr && *member != nullptr; ++member) {
      if (*member == user) groups.insert(entry.gr_gid);
    }
  });
  return groups;
}

// The groups that the Pod's manifest gave this process, as against those that it has for being
// `root`.
std::set<gid_t> GroupsOfPod(const User& root) {
  std::vector<gid_t> own(std::max(getgroups(0, nullptr), 0));
  own.resize(std::max(getgroups(static_cast<int>(own.size()), own.data()), 0));
  std::set<gid_t> groups(own.begin(), own.end());
  groups.erase(root.group);
  for (const gid_t group : GroupsThatList(root.name)) groups.erase(group);
  return groups;
}

// A file that is missing or read-only stays as it is, and the user then has no name.
void AppendLine(const char* path, const std::string& line) {
  const int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
  if (fd < 0) return;
  char last = '\n';
  const bool is_open = pread(fd, &last, 1, lseek(fd, 0, SEEK_END) - 1) == 1 && last != '\n';
  dprintf(fd, "%s%s\n", is_open ? "\n" : "", line.c_str());
  close(fd);
}

void AddToImage(const User& user) {
  const std::string group = std::to_string(user.group);
  AppendLine(kUsersFile,
             user.name + ":*:" + user.name + ":" + group + "::" + user.home + ":/bin/sh");
  if (!FindGroup(group)) AppendLine(kGroupsFile, group + ":x:" + group + ":");
}

Refusal NotInImage(const char* what, const std::string& name) {
  return {pod_link::kInvalid, std::string("the job's image has no ") + what + " \"" + name + "\""};
}

}  // namespace

std::optional<Refusal> BecomeUser(const std::string& wanted) {
  const size_t colon = wanted.find(':');
  const std::string name = wanted.substr(0, colon);
  const std::string group = colon == std::string::npos ? "" : wanted.substr(colon + 1);
  const std::optional<User> known = FindUser(name.empty() ? "0" : name);
  const std::optional<uid_t> number = ParseNumber<uid_t>(name.empty() ? "0" : name);
  if (!known && !number) return NotInImage("user", name);
  User user = known ? *known : User{std::to_string(*number), *number, 0, kSpareHome};
  if (!group.empty()) {
    std::optional<gid_t> id = ParseNumber<gid_t>(group);
    if (!id) id = FindGroup(group);
    if (!id) return NotInImage("group", group);
    user.group = *id;
  }

  const auto refuse = [&wanted](const std::string& why) {
    return Refusal{pod_link::kRefused, "container.user is \"" + wanted + "\", but " + why};
  };
  if (geteuid() == user.id && (group.empty() || getegid() == user.group)) return std::nullopt;
  if (geteuid() != 0) {
    return refuse("the pool's Pod template runs jobs as " + std::to_string(geteuid()) + ":" +
                  std::to_string(getegid()));
  }

  const User root = FindUser("0").value_or(User{.home = "/"});
  std::set<gid_t> groups = GroupsOfPod(root);
  groups.insert(user.group);
  if (group.empty()) groups.merge(GroupsThatList(user.name));
  if (!known) AddToImage(user);
  const std::vector<gid_t> list(groups.begin(), groups.end());
  if (setgroups(list.size(), list.data()) != 0 || setgid(user.group) != 0 || setuid(user.id) != 0) {
    return refuse(std::string("its container cannot become that user, which takes the ") +
                  "capabilities SETUID and SETGID: " + std::strerror(errno));
  }
  // The runtime gave root's home, unless the image sets one.
  const char* const home = std::getenv("HOME");
  if (home == nullptr || home == root.home) setenv("HOME", user.home.c_str(), 1);
  return std::nullopt;
}

}  // namespace buildml::pod
