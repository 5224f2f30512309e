<?php
// Objects, arrays, strings and sorting.
final class Item {
    public function __construct(public string $name, public int $weight) {}
}

$sum = 0;
for ($round = 0; $round < (int) $argv[1]; $round++) {
    $items = [];
    for ($i = 0; $i < 30000; $i++) {
        $items[] = new Item(dechex($i * 7919 % 10007), $i * 31 % 997);
    }
    usort($items, fn (Item $a, Item $b): int => $a->weight <=> $b->weight ?: strcmp($a->name, $b->name));
    $sum += crc32(implode(',', array_map(fn (Item $item): string => strtoupper($item->name), $items)));
}
echo "$sum\n";
