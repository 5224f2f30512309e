// Scenes in which threads and processes begin and end, and code comes and goes.

static number play_nested_scene(void);

static number call_plugin(void) {
    void *library = dlopen(PLUGIN, one_in(2) ? RTLD_NOW : RTLD_LAZY);
    CHECK(library);
    int (*plugin)(void) = dlsym(library, "plugin");
    CHECK(plugin && plugin() == 7);
    CHECK(dlclose(library) == 0);
    return some_work();
}

static double halve_plainly(double value) { return value / 2; }
static double (*choose_halve(void))(double) { return halve_plainly; }
double halve(double value) __attribute__((ifunc("choose_halve")));

static number call_ifunc(void) {
    int value = below(1000);
    CHECK(halve(2.0 * value) == value);
    return value;
}

static void *exit_from_thread(void *code) {
    checked_work(5);
    _exit((long)code);
}

static pthread_t leader;

static void *exit_after_leader(void *code) {
    join(leader);
    checked_work(5);
    exit((long)code);
}

// Ends the process with `code`, while other threads may be running.
static _Noreturn void exit_somehow(long code) {
    check_nothing_is_left_mapped();
    start_bystanders();
    some_work();
    switch (below(4)) {
    case 0:
        exit(code);
    case 1:
        start_thread(exit_from_thread, (void *)code);
        be_idle(NULL);
    case 2:
        // Two threads race to end the process.
        start_thread(exit_from_thread, (void *)code);
        _exit(code);
    default:
        leader = pthread_self();
        start_thread(exit_after_leader, (void *)code);
        // Only this thread ends. pthread_exit would load the unwinder first, which is slow under a tracer.
        syscall(SYS_exit, 0);
        abort();
    }
}

// Ends the process with `code`, or now and then by a signal.
static _Noreturn void end_somehow(int code) {
    if (one_in(8)) {
        start_bystanders();
        raise(one_in(2) ? SIGKILL : SIGVTALRM);
        CHECK(!"a fatal signal ends the process");
    }
    exit_somehow(code);
}

static char *exec_words[4];

static _Noreturn void *exec_now(void *unused) {
    (void)unused;
    checked_work(5);
    execv(own_path, exec_words);
    fail(__func__, __LINE__, "execv");
}

// Runs this program anew, from any thread, while others may be running.
static _Noreturn void exec_among_threads(char *role, char *argument) {
    exec_words[0] = own_path;
    exec_words[1] = role;
    exec_words[2] = argument;
    start_bystanders();
    switch (below(4)) {
    case 0:
        exec_now(NULL);
    case 1:
        // Two threads race to exec.
        start_thread(exec_now, NULL);
        exec_now(NULL);
    case 2:
        start_thread(exec_now, NULL);
        for (;;) keep_busy();
    default:
        start_thread(exec_now, NULL);
        be_idle(NULL);
    }
}

static number exit_in_child(void) {
    int code = below(FAILED_STATUS);
    pid_t child = CALL(fork());
    if (child == 0) exit_somehow(code);
    expect_exit(child, code);
    return code;
}

static number exec_in_child(void) {
    pid_t child = CALL(fork());
    if (child == 0) exec_among_threads("exit-with", "41");
    some_work();
    expect_exit(child, 41);
    return 0;
}

static number vfork_child(void) {
    char *words[] = {own_path, "exit-with", "42", NULL};
    int way = below(4);
    pid_t child;
    if (way == 0) {
        errno = posix_spawn(&child, own_path, NULL, NULL, words, environ);
        CHECK(errno == 0);
    } else if ((child = vfork()) == 0) {
        checked_work(9);
        if (way == 1) execv(own_path, words);
        if (way == 2) execv("/no/such/program", words);
        _exit(way == 1 ? FAILED_STATUS : 42);
    }
    expect_exit(CALL(child), 42);
    return way;
}

static number fork_children(void) {
    pid_t children[2];
    int count = 1 + below(COUNT(children));
    for (int index = 0; index < count; index++) {
        number seed = draw();
        children[index] = CALL(fork());
        if (children[index] == 0) {
            reseed(seed);
            end_somehow(play_nested_scene() % FAILED_STATUS);
        }
    }

    number result = some_work();
    for (int index = 0; index < count; index++) result = mix(result, wait_for(children[index], 0));
    return result;
}

static number fork_brief_child(void) {
    pid_t child = CALL(fork());
    if (child == 0) _exit(checked_work(3));
    expect_exit(child, 6);
    return 0;
}

static void *only_work(void *seed) {
    reseed((number)seed);
    return (void *)some_work();
}

static number run_brief_thread(void) { return join(start_thread(only_work, (void *)draw())); }

static void *run_errand(void *seed) {
    // Each of these is safe while other threads do any of them.
    static number (*const ERRANDS[])(void) = {some_work,   call_ifunc,       call_plugin,     run_brief_thread,
                                              vfork_child, fork_brief_child, run_brief_thread};
    reseed((number)seed);
    number result = some_work();
    return (void *)mix(result, ERRANDS[below(COUNT(ERRANDS))]());
}

static number run_threads(void) {
    pthread_t threads[5];
    int count = 1 + below(COUNT(threads));
    for (int index = 0; index < count; index++) threads[index] = start_thread(run_errand, (void *)draw());

    number result = 0;
    for (int index = 0; index < count; index++) result = mix(result, join(threads[index]));
    return result;
}

// Does something that is delicate to be killed in, and then waits for that.
static _Noreturn void be_victim(int started) {
    enum { TIMES = 2 };
    int way = below(4);
    start_bystanders();
    send_byte(started);
    if (way == 0) {
        execl(own_path, own_path, "be-idle", "forever", NULL);
        fail(__func__, __LINE__, "execl");
    }
    for (int time = 0; time < TIMES; time++) {
        if (way == 1) fork_brief_child();
        if (way == 2) vfork_child();
        if (way == 3) run_brief_thread();
    }
    be_idle(NULL);
}

static number kill_child(void) {
    struct channel channel = open_channel();
    pid_t child = CALL(fork());
    if (child == 0) be_victim(channel.to);
    CALL(close(channel.to));

    int fatal = one_in(4) ? SIGVTALRM : SIGKILL;
    receive_byte(channel.from);
    CALL(usleep(some_microseconds()));
    CALL(kill(child, fatal));
    expect_status(child, 0, W_EXITCODE(0, fatal));

    // The pipe ends only when the victim's children have ended too.
    char byte;
    CHECK(read(channel.from, &byte, 1) == 0);
    CALL(close(channel.from));
    return fatal;
}
