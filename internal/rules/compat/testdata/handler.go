// This program sends requests to export.Handler on emu, and prints how each was answered.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/export"
	"github.com/wavecount/wavecount/emu"
)

func main() {
	lib, err := counters.Open(context.Background(), counters.WithDriver(emu.New()), counters.WithMode(counters.Intercept))
	if err != nil {
		log.Fatal(err)
	}
	defer lib.Close()
	for _, request := range []string{
		"GET /debug/pprof/gpu?seconds=0.01",
		"POST /any/path?seconds=0.01&events=SQ_WAVES,TCC_READ",
		"GET /?seconds=0",
		"GET /?seconds=0.01&events=unknown",
		"PUT /?seconds=0.01",
	} {
		method, target, _ := strings.Cut(request, " ")
		answer := httptest.NewRecorder()
		export.Handler(lib).ServeHTTP(answer, httptest.NewRequest(method, target, nil))
		fmt.Printf("%s: status=%d", request, answer.Code)
		if p, err := profile.Parse(answer.Body); err == nil {
			for _, sample := range p.SampleType {
				fmt.Printf(" profile=%s/%s", sample.Type, sample.Unit)
			}
		}
		fmt.Println()
	}
}
