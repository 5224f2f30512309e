// Scenes in which signals are handled, queued and ignored, and processes are stopped.

static atomic_int handled, sum_of_values;
static sigjmp_buf after_fault;

static void count_signal(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    checked_work(4);
    if (info->si_code == SI_QUEUE) sum_of_values += info->si_value.sival_int;
    handled++;
}

static void leave_fault(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    CHECK(info->si_addr == (void *)8);
    siglongjmp(after_fault, 1);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    CALL(sigaction(signal, &action, NULL));
}

// A lost signal hangs here, and one that comes twice fails.
static void expect_handled(int count) {
    while (handled < count) keep_busy();
    CHECK(handled == count);
}

static void fault_and_recover(void) {
    static int *volatile nowhere = (int *)8;
    handle(SIGSEGV, leave_fault);
    if (sigsetjmp(after_fault, true) == 0) {
        *nowhere = 1;
        CHECK(!"the store faults");
    }
    signal(SIGSEGV, SIG_DFL);
    handled++;
}

static number handle_signals(void) {
    struct crowd crowd;
    start_crowd(&crowd, 1);
    handled = 0;
    handle(SIGUSR1, count_signal);
    handle(SIGTRAP, count_signal);

    int count = 2 + below(5);
    for (int sent = 1; sent <= count; sent++) {
        int signal = one_in(3) ? SIGTRAP : SIGUSR1;
        switch (below(5)) {
        case 0:
            CHECK(raise(signal) == 0);
            break;
        case 1:
            CALL(kill(getpid(), signal));
            break;
        case 2:
            CHECK(pthread_kill(crowd.threads[0], signal) == 0);
            break;
        case 3:
            __asm__ volatile("int3");
            break;
        default:
            fault_and_recover();
        }
        expect_handled(sent);
    }

    stop_crowd(&crowd);
    signal(SIGTRAP, SIG_DFL);
    return count;
}

static void *send_queued(void *count) {
    for (int value = 1; value <= (long)count; value++) {
        CALL(sigqueue(getpid(), SIGRTMIN + value % 2, (union sigval){.sival_int = value}));
    }
    return NULL;
}

static number queue_signals(void) {
    handled = sum_of_values = 0;
    handle(SIGRTMIN, count_signal);
    handle(SIGRTMIN + 1, count_signal);

    long count = 1 + below(10);
    pthread_t sender = start_thread(send_queued, (void *)count);
    expect_handled(count);
    join(sender);
    CHECK(sum_of_values == count * (count + 1) / 2);
    return count;
}

static number run_timer(void) {
    handled = 0;
    handle(SIGALRM, count_signal);

    // One shot at a time: under a slow tracer, a repeating timer would leave the program no time.
    int count = 1 + below(4);
    for (int tick = 1; tick <= count; tick++) {
        struct itimerval once = {.it_value.tv_usec = 1 + below(500)};
        CALL(setitimer(ITIMER_REAL, &once, NULL));
        expect_handled(tick);
    }
    return count;
}

struct pestering {
    pthread_t waiter;
    int wake;
    number seed;
};

static void *pester_then_wake(void *argument) {
    struct pestering *pestering = argument;
    reseed(pestering->seed);
    for (int count = below(4); count > 0; count--) {
        CALL(usleep(below(500)));
        // One is ignored by default, and the other on request.
        CHECK(pthread_kill(pestering->waiter, one_in(2) ? SIGWINCH : SIGUSR2) == 0);
        some_work();
    }
    CALL(usleep(some_microseconds()));
    send_byte(pestering->wake);
    return NULL;
}

// No handler runs here, so EINTR is a failure.
static number wait_through_ignored_signals(void) {
    enum { AN_HOUR_IN_MS = 3600 * 1000 };
    signal(SIGUSR2, SIG_IGN);
    struct channel channel = open_channel();
    struct pestering pestering = {pthread_self(), channel.to, draw()};
    pthread_t pest = start_thread(pester_then_wake, &pestering);

    int way = below(3), timeout = one_in(2) ? -1 : AN_HOUR_IN_MS;
    if (way == 0) {
        int events = CALL(epoll_create1(0));
        struct epoll_event event = {.events = EPOLLIN};
        CALL(epoll_ctl(events, EPOLL_CTL_ADD, channel.from, &event));
        CHECK(epoll_wait(events, &event, 1, timeout) == 1);
        CALL(close(events));
    } else if (way == 1) {
        struct pollfd readable = {channel.from, POLLIN, 0};
        CHECK(poll(&readable, 1, timeout) == 1);
    }
    receive_byte(channel.from);

    join(pest);
    close_channel(channel);
    return way;
}

static _Noreturn void *count_turns(void *turns) {
    for (;;) {
        ++*(atomic_long *)turns;
        keep_busy();
    }
}

static number stop_child(void) {
    enum { CONTINUED = 0xffff };
    atomic_long *turns = mmap(NULL, sizeof *turns, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(turns != MAP_FAILED);
    struct channel channel = open_channel();
    bool stops_itself = one_in(3), is_killed = one_in(4);

    pid_t child = CALL(fork());
    if (child == 0) {
        start_thread(count_turns, turns);
        if (stops_itself) raise(SIGSTOP);
        receive_byte(channel.from);
        _exit(checked_work(4));
    }

    if (!stops_itself) {
        CALL(usleep(some_microseconds()));
        CALL(kill(child, SIGSTOP));
    }
    expect_status(child, WUNTRACED, W_STOPCODE(SIGSTOP));
    long turns_when_stopped = *turns;
    some_work();
    CALL(usleep(some_microseconds()));
    CHECK(*turns == turns_when_stopped);

    if (is_killed) {
        CALL(kill(child, SIGKILL));
        expect_status(child, 0, W_EXITCODE(0, SIGKILL));
    } else {
        CALL(kill(child, SIGCONT));
        expect_status(child, WCONTINUED, CONTINUED);
        while (*turns == turns_when_stopped) keep_busy();
        send_byte(channel.to);
        expect_exit(child, 10);
    }
    close_channel(channel);
    CALL(munmap(turns, sizeof *turns));
    return is_killed;
}
