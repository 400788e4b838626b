package metrics

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/sourcegraph/conc"
)

// An Endpoint serves one rank's metrics over HTTP, at /metrics.
type Endpoint struct {
	target string
	mux    *http.ServeMux
	server *http.Server

	accepting conc.WaitGroup
	stopped   error          // why accepting ended
	clients   sync.WaitGroup // counts net/http's own goroutines
}

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
	// maxScrapes bounds the processor time that scrapers can take from a rank at once.
	maxScrapes = 4
)

// Serve listens offset ports above addr, or on any free port if addr's is 0.
func Serve(addr string, offset int, c prometheus.Collector) (*Endpoint, error) {
	registry := prometheus.NewRegistry()
	if err := registry.Register(c); err != nil {
		return nil, err
	}
	listener, err := listen(addr, offset)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{mux: http.NewServeMux()}
	if e.target, err = reachable(listener.Addr().(*net.TCPAddr)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	// Compressing a few kilobytes would cost the rank more than collecting them.
	e.mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true}))
	e.server = &http.Server{
		Handler: e.mux, ConnState: e.countClient, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
	}
	e.accepting.Go(func() { e.stopped = e.server.Serve(listener) })
	return e, nil
}

func listen(addr string, offset int) (*net.TCPListener, error) {
	at, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	if at.Port != 0 {
		at.Port += offset
	}
	if at.Port > math.MaxUint16 {
		return nil, fmt.Errorf("each rank of a host takes the next port, and %d is past the last; choose a lower one", at.Port)
	}
	listener, err := net.ListenTCP("tcp", at)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; each rank of a host takes the next port, so choose a free range, or port 0 for any", err)
	}
	return listener, err
}

// reachable returns the host:port by which a scraper can name a listener.
func reachable(at *net.TCPAddr) (string, error) {
	if !at.IP.IsUnspecified() {
		return at.String(), nil
	}
	host, err := os.Hostname()
	return net.JoinHostPort(host, strconv.Itoa(at.Port)), err
}

func (e *Endpoint) countClient(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		e.clients.Add(1)
	case http.StateClosed:
		e.clients.Done()
	}
}

// Target returns the endpoint's host:port, with this host's name in place of a wildcard.
func (e *Endpoint) Target() string { return e.target }

// Publish serves targets at /targets, in the format of Prometheus's HTTP service
// discovery. It is called once at most.
func (e *Endpoint) Publish(targets []string) {
	type group struct {
		Targets []string `json:"targets"`
	}
	body, _ := json.Marshal([]group{{targets}}) // strings always encode
	e.mux.HandleFunc("GET /targets", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body) // a client that has gone needs no answer
	})
}

// Close drops all connections, and returns once the endpoint's goroutines are done.
func (e *Endpoint) Close() error {
	err := e.server.Close()
	e.accepting.Wait()
	e.clients.Wait()
	if !errors.Is(e.stopped, http.ErrServerClosed) {
		return fmt.Errorf("the metrics endpoint had stopped: %w", e.stopped)
	}
	return err
}
