package export_test

import (
	"context"
	"log"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
)

func ExampleRecord() {
	ctx, gpu := context.Background(), emu.New()
	lib, err := counters.Open(ctx, counters.WithDriver(gpu), counters.WithMode(counters.Intercept))
	if err != nil {
		log.Fatal(err)
	}
	set, err := lib.NewEventSet("gpu:::bytes_read", "gpu:::waves")
	if err != nil {
		log.Fatal(err)
	}
	recorder, err := export.Record(ctx, set, "results", export.Options{Kernels: &counters.KernelOptions{Stacks: true}})
	if err != nil {
		log.Fatal(err)
	}
	err = recorder.Regions().Do(ctx, "step", func() error { return gpu.Launch(emu.Kernel{Name: "add", Items: 1 << 20}) })
	if err != nil {
		log.Print(err)
	}
	if _, err := recorder.Stop(ctx); err != nil {
		log.Print(err)
	}
	if err := lib.Close(); err != nil {
		log.Print(err)
	}
}

func ExampleOpenPAPI() {
	ctx := context.Background()
	regions, err := export.OpenPAPI(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if err := regions.Do(ctx, "solve", func() error { return nil /* launch and synchronize */ }); err != nil {
		log.Print(err)
	}
	if err := regions.Close(); err != nil {
		log.Print(err)
	}
}
