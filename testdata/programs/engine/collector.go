// Goroutines that allocate, are preempted by signals, and recover from a nil dereference.
package main

import (
	"fmt"
	"runtime"
)

func churn(seed int, results chan int) {
	var lists [][]int
	for i := 0; i < 20000; i++ {
		lists = append(lists[:len(lists)%100], make([]int, 1+(i*seed)%200))
	}
	defer func() {
		recover()
		results <- len(lists) + seed
	}()
	var nowhere *int
	*nowhere = 1
}

func main() {
	results, total := make(chan int), 0
	for seed := 1; seed <= 8; seed++ {
		go churn(seed, results)
	}
	for seed := 1; seed <= 8; seed++ {
		total += <-results
		runtime.GC()
	}
	fmt.Println(total)
}
