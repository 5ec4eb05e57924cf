package serve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	// clientTimeout is how long a client may take to send its request, and
	// again to take the answer.
	clientTimeout = 10 * time.Second
	// idleTimeout outlasts the usual scrape intervals, which reuse a connection.
	idleTimeout = 2 * time.Minute
	// drainTimeout is how long the scrapes in flight may delay a shutdown.
	drainTimeout = 2 * time.Second
)

// Serve answers on /metrics and /healthz until ctx ends, and closes the listener.
func (e *Exporter) Serve(ctx context.Context, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(e, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: e.config.Log}))
	// A restart mends no GPU and would end a release, so health is the process's alone.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := &http.Server{
		Handler: mux, ErrorLog: e.config.Log, MaxHeaderBytes: 64 << 10,
		ReadTimeout: clientTimeout, WriteTimeout: e.config.ReadTimeout + clientTimeout, IdleTimeout: idleTimeout,
	}

	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		return server.Close()
	}
	return nil
}
