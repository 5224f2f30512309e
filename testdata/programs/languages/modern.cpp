// C++20 and later, as far as it changes how names are mangled. Each function is called three times.
#include <concepts>
#include <coroutine>

template <class T> concept Small = sizeof(T) <= 8;

template <Small T> [[gnu::noinline]] T doubled(T x) { return x + x; }

template <class T> requires Small<T> [[gnu::noinline]] T tripled(T x) { return 3 * x; }

template <class T> [[gnu::noinline]] T halved(T x) requires Small<T> { return x / 2; }

template <auto Step> [[gnu::noinline]] int stepped(int x) { return x + Step; }

[[gnu::noinline]] auto squared(std::integral auto x) { return x * x; }

template <class T> requires requires(T x) { { x + 1 } noexcept -> std::same_as<T>; }
[[gnu::noinline]] T bumped(T x) { return x + 1; }

template <std::integral... T> [[gnu::noinline]] int summed(T... x) { return (x + ...); }

template <class T> struct Box {
    T value;
    [[gnu::noinline]] T opened() const requires Small<T> { return value; }
    [[gnu::noinline]] friend T peeked(const Box &box) requires Small<T> { return box.value; }
};

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};

volatile int sink;

[[gnu::noinline]] Task ticking(int step) {
    sink = step;
    co_await std::suspend_always{};
    sink = 2 * step;
}

int main() {
    auto lambda = []<Small T>(T x) __attribute__((noinline)) { return x - 1; };
    for (int i = 0; i < 3; i++) {
        Box<int> box{sink};
        sink = doubled(sink) + tripled(sink) + halved(sink) + stepped<5>(sink) + squared(sink) + bumped(sink);
        sink = summed(sink, 2L) + box.opened() + peeked(box) + lambda(sink);

        Task task = ticking(i);
        while (!task.handle.done()) task.handle.resume();
        task.handle.destroy();
    }
}
