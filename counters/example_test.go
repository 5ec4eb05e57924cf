package counters_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/emu"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// On an AMD GPU, leave out WithDriver and launch through any binding.
func Example() {
	ctx := context.Background()
	dev := emu.New()
	lib, err := counters.Open(ctx, counters.WithDriver(dev), counters.WithMode(counters.Intercept))
	check(err)
	defer lib.Close()

	set, err := lib.NewEventSet("SQ_WAVES", "GPUBusy")
	check(err)
	check(set.Start(ctx))

	check(dev.Launch(emu.Kernel{Name: "add", Items: 1 << 20, Body: func(*emu.Wave) {}}))
	check(dev.Synchronize(ctx))

	values, err := set.Read(ctx)
	check(err)
	for _, v := range values {
		fmt.Println(v.Name(), v, v.Unit())
	}
	// Output:
	// emu:::SQ_WAVES:device=0 16384 waves
	// emu:::GPUBusy:device=0 100 %
}

// Each step gets its own counts, and no kernel falls between two.
func ExampleEventSet_Accum() {
	ctx := context.Background()
	dev := emu.New()
	lib, err := counters.Open(ctx, counters.WithDriver(dev), counters.WithMode(counters.Intercept))
	check(err)
	defer lib.Close()
	set, err := lib.NewEventSet("gpu:::bytes_read")
	check(err)
	check(set.Start(ctx))

	x := make([]float32, 3000)
	for step := 1; step <= 3; step++ {
		check(dev.Launch(emu.Kernel{Name: "scan", Items: 1000 * step, Body: func(w *emu.Wave) { w.Load(x) }}))
		values, err := set.Accum(ctx)
		check(err)
		fmt.Printf("step %d read %d bytes\n", step, values[0].Uint64())
	}
	// Output:
	// step 1 read 4000 bytes
	// step 2 read 8000 bytes
	// step 3 read 12000 bytes
}

// A Read that cannot be complete says what it lacks.
func ExamplePendingError() {
	dev := emu.New()
	lib, err := counters.Open(context.Background(), counters.WithDriver(dev), counters.WithMode(counters.Intercept))
	check(err)
	defer lib.Close()
	set, err := lib.NewEventSet("gpu:::waves")
	check(err)
	check(set.Start(context.Background()))

	finish := make(chan struct{})
	defer close(finish)
	check(dev.Launch(emu.Kernel{Name: "slow", Items: 1, Body: func(*emu.Wave) { <-finish }}))

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	_, err = set.Read(ctx)
	if pending, ok := errors.AsType[*counters.PendingError](err); ok {
		fmt.Println(pending.Count, "pending:", pending.Oldest[0].Kernel)
	}
	// Output: 1 pending: slow
}

func ExampleLibrary_Passes() {
	lib, err := counters.Open(context.Background(), counters.WithDriver(emu.New()))
	check(err)
	defer lib.Close()

	passes, err := lib.Passes("TCC_REQ", "TCC_READ", "TCC_WRITE", "FETCH_SIZE", "WRITE_SIZE")
	check(err)
	fmt.Println(len(passes[0]), "events, and then", passes[1])
	// Output: 4 events, and then [emu:::WRITE_SIZE:device=0]
}
