// Calls one function with the numbers up to 2,000. Under a tracer that takes long enough for the
// runtime to preempt it many times, nearly always just after a hit.
package main

var total int

//go:noinline
func add(number int) { total += number }

func main() {
	for number := 0; number < 2000; number++ {
		add(number)
	}
}
