// Go's registers and its own kinds of value, and a panic.
package main

import "errors"

var budget = 10

//go:noinline
func weigh(count int, name string, parts []int16) (int, error) {
	if name == "" {
		return -1, errors.New("no name")
	}
	return count * len(parts), nil
}

//go:noinline
func spend(parts []int16, index int) {
	budget = index // budget
	if index > 1 {
		parts[index]++ // panic
	}
}

func main() {
	parts := []int16{3, 4}
	weigh(5, string([]byte("pear")), parts)
	weigh(-6, "", nil)
	spend(parts, 2)
}
