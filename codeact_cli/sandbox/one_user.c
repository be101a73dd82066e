/* Lets the sandbox's one user, who has no privilege, play each of the system's users.
 *
 * A stock server changes to an account of its own as it starts, and checks who owns its files.
 * Where the kernel refuses such a change, this library has the process believe that it was made.
 * It gives no power: the kernel still sees the same user.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define VARIABLE "CODEACT_USER"
#define NONE ((uid_t)-1)
#define FIRST_MARK 50000 /* A file's group is this plus the owner that its package gave it. */
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define OWN_USER ((uid_t)syscall(SYS_geteuid))
#define OWN_GROUP ((gid_t)syscall(SYS_getegid))

static uid_t user = NONE;
static gid_t group = NONE;
static char setting[40]; /* takes both to the programs that this one starts */

/* The build of a later layer has real users, and must see the real owners. */
static int is_in_sandbox(void) { return access("/run/codeact/socket", F_OK) == 0; }

static void become(uid_t new_user, gid_t new_group) {
    if (new_user != NONE) user = new_user;
    if (new_group != NONE) group = new_group;
    snprintf(setting, sizeof setting, VARIABLE "=%d:%d", (int)user, (int)group);
    putenv(setting);
}

__attribute__((constructor)) static void begin(void) {
    const char *given = getenv(VARIABLE), *name = program_invocation_short_name;
    if (given && sscanf(given, "%d:%d", (int *)&user, (int *)&group) > 0) become(user, group);
    /* These refuse to run as root, who is the only user that some sandboxes have. */
    if (!strcmp(name, "initdb") || !strcmp(name, "pg_ctl") || !strcmp(name, "postgres")) {
        struct passwd *account = is_in_sandbox() ? getpwnam("postgres") : NULL;
        if (account) become(account->pw_uid, account->pw_gid);
    }
}

uid_t getuid(void) { return user == NONE ? (uid_t)syscall(SYS_getuid) : user; }
uid_t geteuid(void) { return user == NONE ? OWN_USER : user; }
gid_t getgid(void) { return group == NONE ? (gid_t)syscall(SYS_getgid) : group; }
gid_t getegid(void) { return group == NONE ? OWN_GROUP : group; }

#define CHANGE(name, parameters, arguments, new_user, new_group) \
    int name parameters {                                        \
        if (!is_in_sandbox()) return REAL(name) arguments;       \
        become(new_user, new_group);                             \
        return 0;                                                \
    }
CHANGE(setuid, (uid_t id), (id), id, NONE)
CHANGE(seteuid, (uid_t id), (id), id, NONE)
CHANGE(setreuid, (uid_t real, uid_t id), (real, id), id == NONE ? real : id, NONE)
CHANGE(setresuid, (uid_t real, uid_t id, uid_t old), (real, id, old), id == NONE ? real : id, NONE)
CHANGE(setgid, (gid_t id), (id), NONE, id)
CHANGE(setegid, (gid_t id), (id), NONE, id)
CHANGE(setregid, (gid_t real, gid_t id), (real, id), NONE, id == NONE ? real : id)
CHANGE(setresgid, (gid_t real, gid_t id, gid_t old), (real, id, old), NONE, id == NONE ? real : id)

#define FORGIVE(name, parameters, arguments)                           \
    int name parameters {                                              \
        int result = REAL(name) arguments;                             \
        return result && errno == EPERM && is_in_sandbox() ? 0 : result; \
    }
FORGIVE(setgroups, (size_t count, const gid_t *ids), (count, ids))
FORGIVE(initgroups, (const char *name, gid_t id), (name, id))
FORGIVE(chown, (const char *path, uid_t u, gid_t g), (path, u, g))
FORGIVE(lchown, (const char *path, uid_t u, gid_t g), (path, u, g))
FORGIVE(fchown, (int file, uid_t u, gid_t g), (file, u, g))
FORGIVE(fchownat, (int at, const char *path, uid_t u, gid_t g, int how), (at, path, u, g, how))

/* A package's files seem to have the owners that it meant, and all others the one who looks. */
static void disguise(uid_t *owner, gid_t *owning_group) {
    int is_marked = *owning_group >= FIRST_MARK && *owning_group < FIRST_MARK + 1000;
    if ((!is_marked && user == NONE) || *owner != OWN_USER || !is_in_sandbox()) return;
    *owner = is_marked && (user != NONE || !OWN_USER) ? *owning_group - FIRST_MARK : geteuid();
    *owning_group = getegid();
}

#define DISGUISE(name, parameters, arguments)                     \
    int name parameters {                                         \
        static __typeof__(name) *real;                            \
        if (!real) real = REAL(name);                             \
        int result = real arguments;                              \
        if (!result) disguise(&status->st_uid, &status->st_gid);  \
        return result;                                            \
    }
DISGUISE(stat, (const char *path, struct stat *status), (path, status))
DISGUISE(stat64, (const char *path, struct stat64 *status), (path, status))
DISGUISE(lstat, (const char *path, struct stat *status), (path, status))
DISGUISE(lstat64, (const char *path, struct stat64 *status), (path, status))
DISGUISE(fstat, (int file, struct stat *status), (file, status))
DISGUISE(fstat64, (int file, struct stat64 *status), (file, status))

/* A database asks who is at the other end of its socket. */
int getsockopt(int file, int level, int name, void *value, socklen_t *size) {
    int result = REAL(getsockopt)(file, level, name, value, size);
    if (result || level != SOL_SOCKET || name != SO_PEERCRED || user == NONE) return result;
    struct ucred *peer = value;
    char path[40], *entry = NULL;
    size_t room = 0;
    snprintf(path, sizeof path, "/proc/%d/environ", peer->pid);
    FILE *variables = fopen(path, "re");
    peer->uid = 0;
    while (variables && getdelim(&entry, &room, 0, variables) > 0)
        sscanf(entry, VARIABLE "=%u", &peer->uid);
    if (variables) fclose(variables);
    free(entry);
    return 0;
}

/* `su -` and the like clear the variables after they have changed the user. */
int execv(const char *path, char *const arguments[]) {
    if (*setting && !getenv(VARIABLE)) putenv(setting);
    return REAL(execv)(path, arguments);
}

int execvp(const char *name, char *const arguments[]) {
    if (*setting && !getenv(VARIABLE)) putenv(setting);
    return REAL(execvp)(name, arguments);
}

int execve(const char *path, char *const arguments[], char *const variables[]) {
    size_t count = 0, is_told = !*setting || !variables;
    while (!is_told && variables[count])
        is_told = !strncmp(variables[count++], VARIABLE "=", sizeof VARIABLE);
    if (is_told) return REAL(execve)(path, arguments, variables);
    char *more[count + 2];
    memcpy(more, variables, count * sizeof *more);
    more[count] = setting;
    more[count + 1] = NULL;
    return REAL(execve)(path, arguments, more);
}
