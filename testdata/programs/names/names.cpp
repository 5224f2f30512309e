// A library whose `run` reaches code in the ways that C++ adds to C's.
#include <coroutine>
#include <cstdlib>

static volatile int sink, three = 3;

struct Tree {
    __attribute__((noinline)) void insert(int n) {
        for (int i = 0; i < n; i++) sink = i;
    }
    __attribute__((noinline)) void insert(long n) {
        for (long i = 0; i < n; i++) sink = i + 1;
    }
};

namespace detail {
// It has no mangled name in debug information, since no other file can call it.
static inline __attribute__((always_inline)) void helper(int n) {
    for (int i = 0; i < n; i++) sink = i + 2;
}
}

template <class T> __attribute__((noinline)) void largest(T n) {
    sink = 0;
    detail::helper(n);
    sink = 1;
}

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        // So that the library needs no libstdc++, which is slow to load under a debug build.
        static void *operator new(std::size_t size) { return malloc(size); }
        static void operator delete(void *frame) { free(frame); }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};

__attribute__((noinline)) Task ticking(int n) {
    for (int i = 0; i < n; i++) sink = i + 3;
    co_return;
}

extern "C" __attribute__((noinline)) void plain() { sink = 0; }

extern "C" void run() {
    plain();
    Tree tree;
    for (int i = 0; i < 2; i++) tree.insert(int(three));
    for (int i = 0; i < 3; i++) tree.insert(long(three));
    for (int i = 0; i < 4; i++) largest<int>(three);
    for (int i = 0; i < 5; i++) ticking(three).handle.resume();
}
