// Scenes in which a parent traces its own child, as a debugger does.

static volatile long secret;

static void peek_at_secret(pid_t child) { CHECK(ptrace(PTRACE_PEEKDATA, child, &secret, NULL) == secret); }

static number trace_willing_child(void) {
    secret = 1 + below(1000);
    bool execs = one_in(2);
    pid_t child = CALL(fork());
    if (child == 0) {
        some_work();
        CALL(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
        raise(SIGSTOP);
        some_work();
        if (execs) CALL(execl(own_path, own_path, "exit-with", "43", NULL));
        _exit(43);
    }

    expect_status(child, 0, W_STOPCODE(SIGSTOP));
    peek_at_secret(child);
    CALL(ptrace(PTRACE_CONT, child, NULL, NULL));
    if (execs) {
        expect_status(child, 0, W_STOPCODE(SIGTRAP));
        CALL(ptrace(PTRACE_DETACH, child, NULL, NULL));
    }
    expect_exit(child, 43);
    return secret;
}

static number attach_to_child(void) {
    secret = 1 + below(1000);
    struct channel channel = open_channel();
    pid_t child = CALL(fork());
    if (child == 0) {
        some_work();
        receive_byte(channel.from);
        check_nothing_is_left_mapped();
        _exit(44);
    }

    CALL(usleep(some_microseconds()));
    if (one_in(2)) {
        CALL(ptrace(PTRACE_ATTACH, child, NULL, NULL));
        expect_status(child, 0, W_STOPCODE(SIGSTOP));
    } else {
        CALL(ptrace(PTRACE_SEIZE, child, NULL, NULL));
        CALL(ptrace(PTRACE_INTERRUPT, child, NULL, NULL));
        expect_status(child, 0, PTRACE_EVENT_STOP << 16 | W_STOPCODE(SIGTRAP));
    }
    peek_at_secret(child);
    CALL(ptrace(PTRACE_DETACH, child, NULL, NULL));

    send_byte(channel.to);
    expect_exit(child, 44);
    close_channel(channel);
    return secret;
}
