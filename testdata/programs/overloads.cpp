// Overloads, template instances and a function that other files cannot see.
#define KEEP __attribute__((noinline))

volatile long seen;

struct Tree {
    KEEP void insert(int key) { seen += key; }
    KEEP void insert(const char *key) { seen += *key; }
};

template <typename T> KEEP T largest(T a, T b) {
    seen += 1;
    return a < b ? b : a;
}

namespace detail {
static inline __attribute__((always_inline)) void bump(int by) {
    seen += by;
}
} // namespace detail

int main(int argc, char **argv) {
    Tree tree;
    tree.insert(argc);
    tree.insert(argv[0]);
    detail::bump(argc);
    return largest(argc, 0) + largest<long>(argc, 0) - 2 * argc;
}
