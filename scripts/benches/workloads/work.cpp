// Work for a compiler: the standard containers and algorithms, for TYPES types.
#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

template <int N> struct Item {
    std::string name;
    int weights[N];
};

template <int N> long work(const std::vector<std::string> &names) {
    std::vector<Item<N>> items;
    std::map<std::string, Item<N>> by_name;
    std::unordered_map<int, std::vector<Item<N>>> by_weight;
    for (const auto &name : names) {
        items.push_back({name, {int(name.size()) * N}});
    }
    std::stable_sort(items.begin(), items.end(), [](auto &a, auto &b) { return a.name < b.name; });
    for (const auto &item : items) {
        by_name[item.name] = item;
        by_weight[item.weights[0]].push_back(item);
    }
    long result = by_name.size() + by_weight.size();
    if constexpr (N > 1) {
        result += work<N - 1>(names);
    }
    return result;
}

long all(const std::vector<std::string> &names) { return work<TYPES>(names); }
