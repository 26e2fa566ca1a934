// A fake disk, loaded with LD_PRELOAD so that it lies under SQLite and the search index as well as Python.
//
// Each call that changes a file under the root is a step. At a chosen step the process is killed, or the disk
// becomes full. Each sync copies the file's bytes, or the folder's names, to shadow/INODE: that is all that a
// power loss is sure to keep. Nothing is really synced.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static char root[PATH_MAX], shadow[PATH_MAX];
static atomic_long steps;
static long fault_at = -1;
static int fills;

void disk_watch(const char *new_root, const char *new_shadow) {
  strcpy(root, new_root);
  strcpy(shadow, new_shadow);
}

// Start counting again. A negative step means no fault.
void disk_fail(long step, int is_full) { steps = 0, fault_at = step, fills = is_full; }

long disk_steps(void) { return steps; }

static int watches_path(const char *path) { return root[0] && !strncmp(path, root, strlen(root)); }

static int watches(int fd) {
  char link[64], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return root[0] && readlink(link, path, sizeof path - 1) > 0 && watches_path(path);
}

// Take a step, and say whether the call must fail for lack of room.
static int step(int is_watched, int needs_room) {
  if (!is_watched || steps++ < fault_at || fault_at < 0) return 0;
  if (!fills) kill(getpid(), SIGKILL);
  if (needs_room) errno = ENOSPC;
  return needs_room;
}

// A descriptor that is never closed keeps an inode's number from being used again.
static void list_names(int folder, FILE *out) {
  DIR *entries = fdopendir(openat(folder, ".", O_RDONLY));
  struct stat status;
  for (struct dirent *entry; (entry = readdir(entries));) {
    int is_own = strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
    if (is_own && !fstat(openat(folder, entry->d_name, O_PATH), &status))
      fprintf(out, "%lu %d %s\n", (unsigned long)status.st_ino, S_ISDIR(status.st_mode), entry->d_name);
  }
  closedir(entries);
}

static void copy_bytes(int fd, FILE *out) {
  char link[64], block[65536];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  open(link, O_PATH);
  // Closing a second descriptor of a database would drop SQLite's locks, so it is read through its own.
  int source = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(link, O_RDONLY) : fd;
  ssize_t size;
  for (off_t at = 0; (size = pread(source, block, sizeof block, at)) > 0; at += size) fwrite(block, 1, size, out);
  if (source != fd) close(source);
}

int fsync(int fd) {
  struct stat status;
  char path[PATH_MAX + 64], draft[PATH_MAX + 64];
  if (!watches(fd) || step(1, 0) || fstat(fd, &status)) return 0;
  snprintf(path, sizeof path, "%s/%lu", shadow, (unsigned long)status.st_ino);
  snprintf(draft, sizeof draft, "%s/draft-%d", shadow, gettid());
  FILE *out = fopen(draft, "w");
  (S_ISDIR(status.st_mode) ? list_names : copy_bytes)(fd, out);
  fclose(out);
  return REAL(rename)(draft, path);
}

int fdatasync(int fd) { return fsync(fd); }

ssize_t write(int fd, const void *data, size_t size) { return step(watches(fd), 1) ? -1 : REAL(write)(fd, data, size); }

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
  return step(watches(fd), 1) ? -1 : REAL(pwrite64)(fd, data, size, at);
}

int ftruncate(int fd, off_t size) { return ftruncate64(fd, size); }

int ftruncate64(int fd, off64_t size) { return step(watches(fd), 0) ? -1 : REAL(ftruncate64)(fd, size); }

int mkdir(const char *path, mode_t mode) { return step(watches_path(path), 1) ? -1 : REAL(mkdir)(path, mode); }

int rename(const char *old, const char *new) { return step(watches_path(new), 0) ? -1 : REAL(rename)(old, new); }

int unlink(const char *path) { return step(watches_path(path), 0) ? -1 : REAL(unlink)(path); }

int unlinkat(int folder, const char *path, int flags) {
  return step(watches(folder), 0) ? -1 : REAL(unlinkat)(folder, path, flags);
}
