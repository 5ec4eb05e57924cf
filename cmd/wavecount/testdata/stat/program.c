// A HIP program that knows nothing of wavecount. Its arguments are steps.
#define _GNU_SOURCE
#include "hip_standin.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef WITH_MPI
#include <mpi.h>
#endif

#define CHECK(condition)                                  \
  do {                                                    \
    if (!(condition)) {                                   \
      fprintf(stderr, "program: not %s\n", #condition);   \
      _exit(99);                                          \
    }                                                     \
  } while (0)
#define HIP(call) CHECK((call) == hipSuccess)

enum { ITEMS = 1 << 16, BLOCK = 256 }; // 1,024 waves

static hipFunction_t kernel(const char *name) {
  hipModule_t module;
  hipFunction_t function;
  HIP(hipModuleLoadData(&module, name));
  HIP(hipModuleGetFunction(&function, module, name));
  return function;
}

// add launches n vector adds, checks the result and waits for them.
static void add(int n) {
  static float host[ITEMS];
  void *memory[5], *parameters[5];
  for (int i = 0; i < ITEMS; i++) host[i] = i;
  for (int i = 0; i < 5; i++) {
    HIP(hipMalloc(&memory[i], sizeof host));
    HIP(hipMemcpy(memory[i], host, sizeof host, hipMemcpyHostToDevice));
    parameters[i] = &memory[i];
  }
  hipFunction_t function = kernel("vecadd");
  while (n--) HIP(hipModuleLaunchKernel(function, ITEMS / BLOCK, 1, 1, BLOCK, 1, 1, 0, NULL, parameters, NULL));
  HIP(hipDeviceSynchronize());
  HIP(hipMemcpy(host, memory[2], sizeof host, hipMemcpyDeviceToHost));
  for (int i = 0; i < ITEMS; i++) CHECK(host[i] == 2.0f * i);
  printf("last sum %.0f\n", host[ITEMS - 1]);
}

// spin launches n kernels of 4 waves, and does not wait for them.
static void spin(int n) {
  hipFunction_t function = kernel("spin");
  while (n--) HIP(hipModuleLaunchKernel(function, 1, 1, 1, BLOCK, 1, 1, 0, NULL, NULL, NULL));
}

static void fork_children(int n) {
  while (n--) {
    pid_t child = fork();
    if (!child) exit(7);
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
  }
}

// load has the SDK load its tools while HIP stays down, which the real HIP does
// before main in a program that has kernels compiled in.
static void load(void) {
  void *sdk = dlopen("librocprofiler-sdk.so", RTLD_GLOBAL | RTLD_LAZY);
  CHECK(sdk && !((int (*)(void *))dlsym(sdk, "rocprofiler_force_configure"))(NULL));
}

// worker launches in a forked child.
static void worker(int n) {
  pid_t child = fork();
  if (!child) {
    alarm(60);
    add(n);
    exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// fault launches a kernel that faults, and does not wait for it.
static void fault(void) {
  void *none = NULL, *parameters[] = {&none, &none, &none, &none, &none};
  HIP(hipModuleLaunchKernel(kernel("fault"), 1, 1, 1, BLOCK, 1, 1, 0, NULL, parameters, NULL));
}

static void tick(int number) {
  volatile char frame[16 << 10];
  for (size_t i = 0; i < sizeof frame; i += 8) frame[i] = number;
}

// profiled launches n kernels under a profiler's timer.
static void profiled(int n) {
  signal(SIGPROF, tick);
  CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
  spin(n);
}

// unchanged starts HIP, and checks what that does to the process.
static void unchanged(void) {
  struct rlimit files;
  CHECK(!getrlimit(RLIMIT_NOFILE, &files));
  files.rlim_cur = 200;
  CHECK(!setrlimit(RLIMIT_NOFILE, &files));
  signal(SIGPIPE, SIG_IGN);
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGCHLD);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  struct sigaction before[32], after;
  for (int s = 1; s < 32; s++) sigaction(s, NULL, &before[s]);

  HIP(hipInit(0));

  CHECK(!getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur == 200);
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  for (int s = 1; s < 32; s++) {
    sigaction(s, NULL, &after);
    CHECK(s == SIGKILL || s == SIGSTOP || (after.sa_handler == before[s].sa_handler && after.sa_flags == before[s].sa_flags));
    CHECK(sigismember(&mask, s) == (s == SIGCHLD));
  }
}

// This keeps the stand-in's threads from taking signals, and leaves all others as
// they are, so that await tests the threads of whatever else is in the process.
int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *), void *arg) {
  Dl_info caller;
  sigset_t all, mask;
  sigfillset(&all);
  int standin = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libhsa-runtime");
  pthread_sigmask(SIG_BLOCK, standin ? &all : NULL, &mask);
  int failed = ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(thread, how, body, arg);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  return failed;
}

// await blocks a signal, sends it to the process and takes it. Any other thread
// that has it unblocked would get it first, and the process would die.
static void await(int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), number);
  CHECK(sigwaitinfo(&set, NULL) == number);
}

int main(int argc, char **argv) {
  int rank = 0;
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
  setvbuf(stdout, NULL, _IOLBF, 0);
  CHECK(!setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  for (int i = 1; i < argc; i++) {
    char step[32];
    int n = 0;
    CHECK(sscanf(argv[i], "%31[^=]=%d", step, &n) > 0);
    if (!strcmp(step, "add")) add(n * (rank + 1));
    else if (!strcmp(step, "spin")) spin(n);
    else if (!strcmp(step, "init")) HIP(hipInit(0));
    else if (!strcmp(step, "device")) HIP(hipSetDevice(n));
    else if (!strcmp(step, "mask")) setenv("HIP_VISIBLE_DEVICES", strchr(argv[i], '=') + 1, 1);
    else if (!strcmp(step, "fork")) fork_children(n);
    else if (!strcmp(step, "load")) load();
    else if (!strcmp(step, "worker")) worker(n);
    else if (!strcmp(step, "close")) closefrom(3);
    else if (!strcmp(step, "profiled")) profiled(n);
    else if (!strcmp(step, "fault")) fault();
    else if (!strcmp(step, "unchanged")) unchanged();
    else if (!strcmp(step, "await")) await(n);
    else if (!strcmp(step, "read")) getchar();
    else if (!strcmp(step, "raise")) raise(n);
    else if (!strcmp(step, "crash")) *(volatile int *)(size_t)n = 1;
    else if (!strcmp(step, "exit")) exit(n);
    else CHECK(!"a known step");
  }
#ifdef WITH_MPI
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
#endif
  return 0;
}
