package bench_test

import (
	"context"
	"log"
	"testing"

	"github.com/wavecount/wavecount/bench"
	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

func ExampleCount() {
	device := emu.New()
	lib, err := counters.Open(context.Background(), counters.WithDriver(device), counters.WithMode(counters.Intercept))
	if err != nil {
		log.Fatal(err)
	}
	defer lib.Close()

	vector := make([]float32, 1<<20)
	result := testing.Benchmark(func(tb *testing.B) {
		b := bench.Count(tb, lib, "gpu:::waves", "gpu:::bytes_read")
		for b.Loop() {
			if err := device.Launch(emu.Kernel{Name: "load", Items: len(vector), Body: func(w *emu.Wave) { w.Load(vector) }}); err != nil {
				b.Fatal(err)
			}
			if err := device.Synchronize(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
	})
	log.Println(result)
}
