// C++'s own kinds of value, and a throw.
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

volatile long sink;

namespace shop {
enum class Size { Small, Large };

struct Basket {
    int items = 0;
    __attribute__((noinline, noclone)) bool add(const std::string &name, std::string_view note, Size size,
                                                const std::vector<int> &prices) {
        if (name.empty()) {
            throw std::invalid_argument("no name"); // throw
        }
        sink = note.size() + prices.size() + long(size) + long(note.data());
        return ++items < 2;
    }
};
} // namespace shop

int main() {
    shop::Basket basket;
    std::string note = "ripe, please";
    basket.add("pear", std::string_view(note).substr(0, 4), shop::Size::Large, {3, 4});
    basket.add("a name that is too long to lie inside", "", shop::Size::Small, {});
    try {
        basket.add("", "", shop::Size::Small, {});
    } catch (const std::exception &) {
        return 3;
    }
}
