package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/wavecount/wavecount/cmd/wavecount/internal/passes"
	"github.com/wavecount/wavecount/cmd/wavecount/internal/serve"
	"github.com/wavecount/wavecount/counters"
	"github.com/wavecount/wavecount/counters/driver"
	"github.com/wavecount/wavecount/internal/cli"
	"github.com/wavecount/wavecount/internal/cli/backend"
	"github.com/wavecount/wavecount/internal/core/tracing"
	"github.com/wavecount/wavecount/internal/multi"
)

const (
	// scrapeWait is how long a scrape waits for one GPU. It is half of Prometheus's default scrape
	// timeout, so that one slow GPU does not make the scrape of the others fail.
	scrapeWait = 5 * time.Second
	// sampleWatchdog is how long a GPU may give no sample before its counting is restarted.
	sampleWatchdog = 30 * time.Second

	// NVIDIA's driver spends CPU time so that reads return quickly. A scrape can wait longer, so
	// serve asks for a fixed, long interval. At that of the defaults the driver also decodes rarely,
	// which a wide choice of events might overflow.
	cudaIntervalVariable   = "WAVECOUNT_CUDA_SAMPLE_INTERVAL"
	cudaIntervalOfDefaults = "125ms"
	cudaIntervalOfChosen   = "10ms"
)

// serveCommand is the flags and the state of one run of serve.
type serveCommand struct {
	flags      *cli.Flags
	address    string
	events     []string
	pipeNames  []string
	indexes    []int
	checkEvery time.Duration
	launches   uint
	released   bool
	dcgm       bool
	webConfig  string

	pipes    []tracing.Role
	log      *log.Logger
	scheme   string
	listener net.Listener
	requests chan serve.Request // what SIGUSR1 and SIGUSR2 ask for
}

func newServe(flags *cli.Flags) *cobra.Command {
	s := &serveCommand{flags: flags}
	cmd := &cobra.Command{
		Use:   "serve [--listen ADDR]",
		Short: "Export every GPU's counters and sensors to Prometheus",
		Long: "Serve samples whole devices and answers on /metrics. SIGUSR1 releases the counters\n" +
			"to another profiler, SIGUSR2 takes them back, and SIGTERM ends it.",
		Example: "  wavecount serve --listen :9477\n  wavecount serve --backend emu --launch 100",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	f := cmd.Flags()
	f.StringVar(&s.address, "listen", "127.0.0.1:9477", "the `ADDR` to listen on, as host:port")
	f.StringArrayVarP(&s.events, "events", "e", nil, "`EVENTS` to export instead of the defaults")
	f.StringSliceVar(&s.pipeNames, "pipes", serve.DefaultPipes, "the `PIPES` among the defaults: fp32, fp64, or both at the cost of much more CPU time")
	f.IntSliceVar(&s.indexes, "device", nil, "serve only the GPUs with these `INDEXES`")
	f.DurationVar(&s.checkEvery, "check-every", 10*time.Second, "how often to check a GPU, or try again for its counters")
	f.UintVar(&s.launches, "launch", 0, "run the known-answer kernel `N` times on each GPU, as a test")
	f.BoolVar(&s.released, "released", false, "serve only the sensors, and leave the counters alone until SIGUSR2")
	f.BoolVar(&s.dcgm, "dcgm", false, "add the metrics of dcgm-exporter, with its names, units and labels")
	f.StringVar(&s.webConfig, "web-config", "", "the `FILE` that sets up TLS and passwords, as for Prometheus's own exporters")
	return cmd
}

func (s *serveCommand) checkFlags(cmd *cobra.Command) error {
	_, port, err := net.SplitHostPort(s.address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	switch {
	case err != nil || port == "":
		return fmt.Errorf("--listen %q is not an address; write host:port, or :port for every interface", s.address)
	case s.flags.Mode == counters.Intercept:
		return errors.New("serve works in sampling mode, since intercept mode would count only its own kernels")
	case s.checkEvery <= 0:
		return errors.New("--check-every must be positive, as in 10s")
	case s.events != nil && len(passes.Names(s.events)) == 0:
		return errors.New("-e names no event")
	case s.events != nil && cmd.Flags().Changed("pipes"):
		return errors.New("--pipes chooses among the defaults, which -e replaces; give one of them")
	default:
		return nil
	}
}

func (s *serveCommand) run(cmd *cobra.Command) (err error) {
	if err := s.checkFlags(cmd); err != nil {
		return cli.Usage(err)
	}
	if s.pipes, err = serve.ParsePipes(s.pipeNames); err != nil {
		return cli.Usage(fmt.Errorf("--pipes: %w", err))
	}
	if s.scheme, err = serve.CheckWebConfig(s.webConfig); err != nil {
		return cli.Usage(fmt.Errorf("--web-config %s: %w", s.webConfig, err))
	}
	ignoreBrokenPipe()
	s.log = log.New(cmd.ErrOrStderr(), "", 0)
	ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer restore()
	context.AfterFunc(ctx, restore) // lets a second signal kill the process
	cmd.SetContext(ctx)
	signals := make(chan os.Signal, 16)
	notifyRelease(signals)
	defer signal.Stop(signals)
	s.requests = make(chan serve.Request, 1)
	go serve.ReadSignals(ctx, signals, releaseSignal, s.requests, s.log)

	s.listener, err = net.Listen("tcp", s.address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer s.listener.Close()
	interval := cudaIntervalOfDefaults
	if s.events != nil {
		interval = cudaIntervalOfChosen
	}
	if err := os.Setenv(cudaIntervalVariable, cmp.Or(os.Getenv(cudaIntervalVariable), interval)); err != nil {
		return err
	}
	session, err := s.flags.Open(cmd, counters.WithMode(counters.Sampling), counters.WithKeepWarm(0),
		counters.WithWatchdog(sampleWatchdog), counters.WithErrorHandler(func(err error) { s.log.Print(err) }))
	if err == nil {
		defer func() { err = multi.Join(err, session.Close()) }()
		err = s.serve(cmd, session)
	}
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		return nil // a signal during start-up is a normal shutdown
	}
	return err
}

func (s *serveCommand) newExporter(ctx context.Context, session *backend.Session, drivers map[string][]driver.Device) (*serve.Exporter, error) {
	devices, err := session.Devices(ctx)
	if err != nil {
		s.log.Print("warning: ", err)
	}
	devices, err = cli.Choose(devices, s.indexes)
	if err != nil {
		return nil, err
	}
	events, err := passes.Expand(ctx, session.Library, passes.Names(s.events), s.log.Writer())
	if err != nil {
		return nil, err
	}
	return serve.New(session.Library, serve.Config{
		Devices: devices, Drivers: drivers, Events: events, Pipes: s.pipes, Released: s.released, DCGM: s.dcgm, WebConfig: s.webConfig,
		ReadTimeout: scrapeWait, CheckEvery: s.checkEvery, Log: s.log,
	})
}

// openDrivers returns the drivers' own view of the GPUs, by backend, and the function that closes them.
func (s *serveCommand) openDrivers(ctx context.Context, session *backend.Session) (map[string][]driver.Device, func()) {
	byBackend := map[string][]driver.Device{}
	var conns []driver.Conn
	for _, b := range session.Backends() {
		if b.Kind != counters.GPU || b.Err != nil {
			continue
		}
		conn, err := session.OpenDriver(ctx, b.Name)
		if err == nil {
			conns = append(conns, conn)
			byBackend[b.Name], err = conn.Devices(ctx)
		}
		if err != nil {
			s.log.Printf("warning: %s has no sensors: %v", b.Name, err)
		}
	}
	return byBackend, func() {
		for _, conn := range conns {
			_ = conn.Close(context.WithoutCancel(ctx)) // It has claimed nothing.
		}
	}
}

func (s *serveCommand) serve(cmd *cobra.Command, session *backend.Session) (err error) {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	drivers, closeDrivers := s.openDrivers(ctx, session)
	defer closeDrivers()
	e, err := s.newExporter(ctx, session, drivers)
	if err != nil {
		return err
	}
	var load *serve.Load
	if s.launches > 0 {
		load, err = serve.NewLoad(session, e.Devices())
		if err != nil {
			return err
		}
		defer func() { err = multi.Join(err, load.Close()) }()
	}
	stop, err := e.Start(ctx)
	if err != nil {
		return err
	}
	defer stop()
	if err := s.announce(cmd, e); err != nil {
		return err
	}

	var background sync.WaitGroup
	background.Go(func() { e.Obey(ctx, s.requests) })
	if load != nil {
		background.Go(func() { s.runLoad(ctx, load) })
	}
	err = e.Serve(ctx, s.listener)
	cancel()
	background.Wait()
	return err
}

func (s *serveCommand) announce(cmd *cobra.Command, e *serve.Exporter) error {
	url := s.scheme + "://" + s.listener.Addr().String() + "/metrics"
	s.log.Print("serving ", url)
	if !s.flags.JSON {
		return nil
	}
	return cli.JSON(cmd.OutOrStdout()).Encode(struct {
		Version int      `json:"version"`
		URL     string   `json:"url"`
		Events  []string `json:"events"`
	}{1, url, e.Events()})
}

func (s *serveCommand) runLoad(ctx context.Context, load *serve.Load) {
	switch waves, err := load.Run(ctx, s.launches); {
	case err == nil:
		s.log.Printf("launched %d vector adds on each GPU: %d waves in all", s.launches, waves)
	case ctx.Err() == nil:
		s.log.Print("--launch failed: ", err)
	}
}
