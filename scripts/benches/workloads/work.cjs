// Objects, maps, sorting and JSON.

/** @param {number} round @returns {number} */
function work(round) {
  const items = [];
  for (let i = 0; i < 30000; i++) {
    items.push({ name: ((i * 7919) % 10007).toString(16), weight: (i * 31 + round) % 997 });
  }
  items.sort((a, b) => a.weight - b.weight || (a.name < b.name ? -1 : 1));
  const totals = new Map();
  for (const { name, weight } of JSON.parse(JSON.stringify(items))) {
    totals.set(name, (totals.get(name) ?? 0) + weight);
  }
  return [...totals.values()].reduce((sum, total) => (sum * 31 + total) % 1000003, 0);
}

let sum = 0;
for (let round = 0; round < Number(process.argv[2]); round++) {
  sum += work(round);
}
console.log(sum);
