// listener [own-group|own-session]: prints its pid, and then the number of each signal, until it can read its input.
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main(int count, char **arguments) {
  if (count > 1) strcmp(arguments[1], "own-group") ? setsid() : setpgid(0, 0);
  sigset_t signals;
  sigfillset(&signals), sigdelset(&signals, SIGTSTP), sigprocmask(SIG_SETMASK, &signals, NULL);
  signal(SIGTSTP, SIG_DFL);
  struct pollfd sources[] = {{0, POLLIN}, {signalfd(-1, &signals, 0), POLLIN}};
  struct signalfd_siginfo info;
  dprintf(1, "%d\n", getpid());
  while (poll(sources, 2, -1) > 0 && !sources[0].revents && read(sources[1].fd, &info, sizeof info) > 0)
    dprintf(1, "%d\n", info.ssi_signo);
}
