// Records, streams, maps and sorting. `java` compiles it first, which is part of the work.
import java.util.*;
import java.util.stream.*;

public class Work {
    record Item(String name, int weight) {}

    public static void main(String[] args) {
        long sum = 0;
        for (int round = 0; round < 20 * Integer.parseInt(args[0]); round++) {
            int offset = round;
            Map<String, Integer> totals = IntStream.range(0, 30000)
                .mapToObj(i -> new Item(Integer.toHexString(i * 7919 % 10007), (i * 31 + offset) % 997))
                .sorted(Comparator.comparingInt(Item::weight).thenComparing(Item::name))
                .collect(Collectors.toMap(Item::name, Item::weight, Integer::sum, TreeMap::new));
            sum += totals.hashCode();
        }
        System.out.println(sum);
    }
}
