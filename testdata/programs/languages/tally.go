// Calls: tally 7, (*Counter).Add 5, Counter.Total 2, Largest 3, and the inlined twice 7.
package main

type Counter struct{ total int }

func twice(x int) int {
	if x > 20 {
		return x / 3
	}
	return 2 * x
}

//go:noinline
func tally(x int) int { return twice(x) + 1 }

//go:noinline
func (counter *Counter) Add(x int) { counter.total += x }

//go:noinline
func (counter Counter) Total() int { return counter.total }

//go:noinline
func Largest[T int | float64](a, b T) T {
	if a > b {
		return a
	}
	return b
}

func main() {
	total, counter := 0, Counter{}
	for i := 0; i < 7; i++ {
		total = tally(total)
	}
	for i := 0; i < 5; i++ {
		counter.Add(i)
	}
	println(Largest(total, counter.Total()), Largest(counter.Total(), 1), Largest(0.5, 1.5))
}
