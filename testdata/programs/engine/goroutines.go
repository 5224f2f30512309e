// Calls functions whose goroutines change stacks and threads under them.
package main

import (
	"os"
	"runtime"
	"sync"
)

// Its frames outgrow the stack several times on the way down.
//
//go:noinline
func descend(depth int) int {
	var frame [128]int
	frame[depth%128] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + frame[depth*7%128]
}

//go:noinline
func yield(number int) int {
	runtime.Gosched()
	return number + descend(3)*0
}

// It checks no stack, so only a signal can preempt it.
//
//go:noinline
func spin(number int) int {
	sum := 0
	for i := 0; i < 20000; i++ {
		sum = sum*31 + i
	}
	if sum == 1 {
		return -1
	}
	return number
}

// Calls `each` with 0 to 799 in eight goroutines, while the collector keeps stopping them.
func crowd(each func(int) int) {
	var all sync.WaitGroup
	go func() {
		for {
			runtime.GC()
		}
	}()
	for first := 0; first < 800; first += 100 {
		all.Add(1)
		go func(first int) {
			defer all.Done()
			for number := first; number < first+100; number++ {
				each(number)
			}
		}(first)
	}
	all.Wait()
}

func main() {
	switch os.Args[1] {
	case "descend":
		done := make(chan int)
		go func() { done <- descend(100) }()
		<-done
	case "yield":
		crowd(yield)
	case "spin":
		crowd(spin)
	}
}
