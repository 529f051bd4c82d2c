// Preloaded, this shows a process the device files of an AMD card. It uses nothing of libstdc++,
// since the system's would then stand in the way of the one that a real HIP brings.
//   MOCK_DENIED  the one that it may not open
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

extern "C" int open64(const char* path, int flags, unsigned mode);
extern "C" void* opendir(const char* path);

static const char* moved(const char* path) {
  static thread_local char own[4096];
  if (strcmp(path, "/dev/kfd") && strncmp(path, "/dev/dri", 8)) return path;
  snprintf(own, sizeof own, "%s%s", DEVICES, path + 4);
  return own;
}

int open64(const char* path, int flags, unsigned mode) {
  const char* denied = getenv("MOCK_DENIED");
  if (denied && !strcmp(path, denied)) {
    errno = EACCES;
    return -1;
  }
  return REAL(open64)(moved(path), flags, mode);
}

void* opendir(const char* path) { return REAL(opendir)(moved(path)); }
