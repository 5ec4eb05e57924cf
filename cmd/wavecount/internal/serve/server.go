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
	// clientTimeout is how long a client may take to send its request, and also to receive the
	// answer.
	clientTimeout = 10 * time.Second
	// idleTimeout is longer than the usual scrape intervals, so that scrapes can reuse a
	// connection.
	idleTimeout = 2 * time.Minute
	// shutdownTimeout is how long the scrapes in flight may delay a shutdown.
	shutdownTimeout = 2 * time.Second
)

// Serve answers on /metrics and /healthz until ctx ends, and closes the listener.
func (e *Exporter) Serve(ctx context.Context, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(e, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: e.config.Log}))
	// /healthz ignores the GPUs. Failing it would make a supervisor restart the process, which
	// repairs no GPU and would take back counters that were released on request.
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		return server.Close()
	}
	return nil
}
