-- Sorting, tables, patterns, closures and the compiler, on data that depends on the number of rounds.
local rounds = tonumber(...)
local state, checksum = rounds, 0

local function random(limit)
  state = (state * 1103515245 + 12345) % 2147483648
  return state // 65536 % limit + 1
end

local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end

local function size(node)
  return node[1] and 1 + size(node[1]) + size(node[2]) or 1
end

for _ = 1, rounds do
  local words, counts = {}, {}
  for i = 1, 3000 do
    words[i] = string.char(96 + random(26), 96 + random(26)) .. random(9)
  end
  table.sort(words, function(a, b) return a > b end)
  for letters, digit in table.concat(words, " "):gmatch("(%a+)(%d)") do
    counts[letters] = (counts[letters] or 0) + tonumber(digit)
  end
  for letters, count in pairs(counts) do
    checksum = checksum + count * letters:byte()
  end
  for _ = 1, 200 do
    checksum = checksum + load(("local x = %d; return x > 50 and x %% 7 or x * 2"):format(random(100)))()
  end
  checksum = checksum + size(tree(10 + random(2)))
end
print(checksum)
