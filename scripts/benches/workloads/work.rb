# Blocks, hashes, strings and sorting.
sum = 0
Integer(ARGV[0]).times do |round|
  words = (1..50_000).map { |i| "#{(i * 7919 % 10_007).to_s(16)}-#{round}" }
  groups = words.group_by { |word| word[0, 2] }
  sum += groups.sort_by { |key, group| [group.size, key] }.sum { |_, group| group.uniq.join.length }
end
puts sum
