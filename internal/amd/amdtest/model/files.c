// The functions of libc through which ROCm reaches the driver. Paths under the driver's folders in
// /sys go to the folder that WAVECOUNT_ROCM_SYSROOT names, and ioctls on /dev/kfd go to kfd.c.
#undef _FORTIFY_SOURCE // with it, libc's headers define open themselves
#include "model.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

// LIBC is libc's own version of a function that this file replaces.
#define LIBC(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

// redirect returns the path to use in place of the given one. It may write it to the buffer.
static const char *redirect(const char *path, char buffer[PATH_MAX]) {
  static const char *const folders[] = {"/sys/class/kfd/", "/sys/devices/virtual/kfd/"};
  const char *root = getenv("WAVECOUNT_ROCM_SYSROOT");
  for (size_t i = 0; root && path && i < COUNT(folders); i++) {
    if (!starts_with(path, folders[i])) continue;
    snprintf(buffer, PATH_MAX, "%s%s%s", root, folders[0], path + strlen(folders[i]));
    return buffer;
  }
  return path;
}
#define REDIRECT(path) redirect(path, (char[PATH_MAX]){0})

EXPORT FILE *fopen(const char *path, const char *mode) { return LIBC(fopen)(REDIRECT(path), mode); }

EXPORT FILE *fopen64(const char *path, const char *mode) {
  return LIBC(fopen64)(REDIRECT(path), mode);
}

EXPORT DIR *opendir(const char *path) { return LIBC(opendir)(REDIRECT(path)); }

EXPORT int access(const char *path, int mode) { return LIBC(access)(REDIRECT(path), mode); }

EXPORT int stat(const char *path, struct stat *status) {
  return fstatat(AT_FDCWD, REDIRECT(path), status, 0);
}

EXPORT int lstat(const char *path, struct stat *status) {
  return fstatat(AT_FDCWD, REDIRECT(path), status, AT_SYMLINK_NOFOLLOW);
}

// A library that was built with a glibc older than 2.33 calls these in place of stat.
EXPORT int __xstat(int version, const char *path, struct stat *status) {
  (void)version;
  return stat(path, status);
}

EXPORT int __xstat64(int version, const char *path, struct stat *status) {
  return __xstat(version, path, status);
}

// The device files become /dev/zero. ROCm maps them to get memory, and each mapping of /dev/zero is
// fresh memory.
EXPORT int open(const char *path, int flags, ...) {
  va_list args;
  va_start(args, flags);
  mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(args, mode_t) : 0;
  va_end(args);
  bool is_device = !strcmp(path, "/dev/kfd") || starts_with(path, "/dev/dri/renderD");
  return openat(AT_FDCWD, is_device ? "/dev/zero" : REDIRECT(path), flags, mode);
}

// The driver's requests are known by their type, so the model need not keep track of descriptors.
EXPORT int ioctl(int descriptor, unsigned long request, ...) {
  va_list args;
  va_start(args, request);
  void *argument = va_arg(args, void *);
  va_end(args);
  // The console's requests have the same type, but none of them states a size.
  if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE || !_IOC_SIZE(request))
    return LIBC(ioctl)(descriptor, request, argument);
  int error = kfd_ioctl(request, argument);
  if (error) errno = error;
  return error ? -1 : 0;
}
