// Makes threads, forks, execs, signals, stops, kills and traces its own processes, as a seed decides.
// What it prints and how it ends depend on the seed alone. A failed call or a wrong value prints FAILED.
//
//     chaos SEED idle|restless followed|sampled
//
// It keeps in step with whoever runs it through standard input and output:
//
//     writes its id to the file `pid`, prints "ready"
//     waits for a byte; if restless, it plays unprinted scenes meanwhile, for a tracer to arrive in
//     plays its scenes, and prints a line for each
//     prints "done", waits for a second byte, and ends
//     a child that it left behind waits for the end of the input, prints "left behind", and ends
//
// Build it with -DPLUGIN='"path"', which names plugin.c built with -DVALUE=7.
#define _GNU_SOURCE
#include "chaos/basics.h"
#include "chaos/family.h"
#include "chaos/signals.h"
#include "chaos/tracing.h"

static const struct scene {
    const char *name;
    number (*play)(void);
    // How often it is chosen, beside the others.
    int weight;
    // Whether children may play it too. The others would make too many processes.
    bool nests;
    bool uses_ptrace;
} SCENES[] = {
    {"threads", run_threads, 8, false, false},
    {"fork", fork_children, 8, false, false},
    {"vfork", vfork_child, 6, true, false},
    {"exec", exec_in_child, 6, true, false},
    {"exit", exit_in_child, 6, true, false},
    {"kill", kill_child, 8, false, false},
    {"stop", stop_child, 6, true, false},
    {"handlers", handle_signals, 6, true, false},
    {"real-time", queue_signals, 4, true, false},
    {"timer", run_timer, 4, true, false},
    {"wait", wait_through_ignored_signals, 6, true, false},
    {"dlopen", call_plugin, 4, true, false},
    {"ifunc", call_ifunc, 2, true, false},
    // These are rare, because lbr stops tracing at them.
    {"traceme", trace_willing_child, 2, true, true},
    {"attach", attach_to_child, 1, true, true},
};

static const struct scene *choose_scene(bool nested) {
    enum { MOST_WEIGHT = 8 };
    for (;;) {
        const struct scene *scene = &SCENES[below(COUNT(SCENES))];
        bool is_allowed = (scene->nests || !nested) && !(is_sampled && scene->uses_ptrace);
        if (below(MOST_WEIGHT) < scene->weight && is_allowed) return scene;
    }
}

static number play(const struct scene *scene) {
    struct crowd crowd;
    start_crowd(&crowd, one_in(3) ? 1 + below(2) : 0);
    number result = mix(scene->play(), some_work());
    stop_crowd(&crowd);
    return result;
}

static number play_nested_scene(void) { return play(choose_scene(true)); }

// How far the first process has come. It is passed on when that process execs.
static struct {
    number seed;
    bool is_restless, has_begun;
    int round;
} progress;

static void exec_and_carry_on(void) {
    char state[64];
    snprintf(state, sizeof state, "%lu,%d,%d,%d", progress.seed, progress.is_restless, progress.has_begun,
             progress.round + 1);
    exec_among_threads("carry-on", state);
}

static bool has_input(void) {
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    return CALL(poll(&input, 1, 0)) == 1;
}

static void leave_child_behind(void) {
    if (CALL(fork()) != 0) return;

    // With no events asked for, only the end of the input wakes it.
    struct pollfd input = {STDIN_FILENO, 0, 0};
    some_work();
    CHECK(poll(&input, 1, -1) == 1);
    some_work();
    say("left behind");
    _exit(0);
}

static void introduce_self(void) {
    // lbr sends SIGTERM at the end of --duration, and passes on its own.
    signal(SIGTERM, SIG_IGN);
    // Under Yama, only ancestors may attach otherwise. Without Yama the call fails.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    int file = CALL(open("pid", O_WRONLY | O_CREAT | O_TRUNC, 0644));
    CALL(dprintf(file, "%d", getpid()));
    CALL(close(file));
    say("ready");
}

static void wait_for_go(void) {
    for (; progress.is_restless && !has_input(); progress.round++) {
        reseed(mix(~progress.seed, progress.round));
        play(choose_scene(false));
        if (one_in(8)) exec_and_carry_on();
    }
    receive_byte(STDIN_FILENO);
    progress.has_begun = true;
    progress.round = 0;
}

static void play_printed_scenes(void) {
    reseed(progress.seed);
    int rounds = 4 + below(4);
    for (; progress.round < rounds; progress.round++) {
        reseed(mix(progress.seed, progress.round));
        some_work();
        const struct scene *scene = choose_scene(false);
        say("%s %016lx", scene->name, play(scene));
        if (one_in(16)) exec_and_carry_on();
    }
}

int main(int count, char **words) {
    CHECK(count >= 3);
    own_path = words[0];
    // The environment hands this on to every program that it starts.
    if (count > 3 && strcmp(words[3], "sampled") == 0) setenv("CHAOS_IS_SAMPLED", "1", 1);
    is_sampled = getenv("CHAOS_IS_SAMPLED") != NULL;
    if (strcmp(words[1], "be-idle") == 0) be_idle(NULL);
    if (strcmp(words[1], "exit-with") == 0) {
        some_work();
        check_nothing_is_left_mapped();
        return atoi(words[2]);
    }

    if (strcmp(words[1], "carry-on") == 0) {
        int is_restless, has_begun;
        CHECK(sscanf(words[2], "%lu,%d,%d,%d", &progress.seed, &is_restless, &has_begun, &progress.round) == 4);
        progress.is_restless = is_restless;
        progress.has_begun = has_begun;
    } else {
        CHECK(count == 4);
        progress.seed = strtoul(words[1], NULL, 10);
        progress.is_restless = strcmp(words[2], "restless") == 0;
        introduce_self();
    }

    if (!progress.has_begun) wait_for_go();
    play_printed_scenes();

    reseed(~progress.seed);
    if (one_in(4)) leave_child_behind();
    say("done");
    receive_byte(STDIN_FILENO);
    end_somehow(below(FAILED_STATUS));
}
