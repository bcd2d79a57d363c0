// The folder that an agent shares with the compiler launchers of one attempt.

#ifndef COMMON_API_COMPILE_FOLDER_H_
#define COMMON_API_COMPILE_FOLDER_H_

namespace buildml::compile_folder {

// The variable that holds the folder's path, as the job sees it. Without it, compilers run plainly.
inline constexpr char kVariable[] = "BUILDML_COMPILE";

// The launcher, and the library in LD_PRELOAD that hands each compiler call to it.
inline constexpr char kLauncher[] = "buildcc-ml";
inline constexpr char kHook[] = "libbuildcc-ml.so";
// A launcher::v1::Settings.
inline constexpr char kSettings[] = "settings";

// The socket on which the agent serves the cache, in HTTP/1.1. Every body has a Content-Length.
//   GET /units/KEY     200 with the entry, 404 if there is none, 503 if the cache is down
//   PUT /units/KEY     201 once the server has the entry
//   POST /leases/KEY   200 if the lease is granted, 409 if another holds it, 503 if the cache is
//                      down. With "?wait" the reply waits until it is granted. The lease lasts
//                      until the connection closes.
// KEY is 64 lower-case hex digits. A write or a lease may also be refused, with 403 after a debug
// shell, 429 for too many leases or 507 for lack of room. The cache is then not down.
inline constexpr char kSocket[] = "socket";

// The only part that the job may write, as any user. The launchers keep their shared files there.
inline constexpr char kShared[] = "shared";
// In kShared. Each launcher appends a v1::CompileProfile of one call, so the whole file is one too.
inline constexpr char kCalls[] = "calls";

}  // namespace buildml::compile_folder

#endif  // COMMON_API_COMPILE_FOLDER_H_
