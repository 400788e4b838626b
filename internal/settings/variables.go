package settings

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A setter parses cleaned text into its field, and returns the value as it is shown.
type setter func(s *Settings, text string) (shown string, err error)

type variable struct {
	name, byDefault, help string
	set                   setter
}

var transports = []string{"shm", "verbs", "tcp"}

var variables = []variable{
	{"RMA_TRANSPORT", strings.Join(transports, ","), "Transports that the job may use", setTransports},
	{"RMA_INTERFACE", "", "Network interface or CIDR block for TCP between hosts",
		verbatim(func(s *Settings) *string { return &s.Interface })},
	{"RMA_DEVICE", "", "RDMA device, as name[:port[:gid-index]]",
		verbatim(func(s *Settings) *string { return &s.Device })},
	{"RMA_PEER_TIMEOUT", "30s", "How long a peer's host may stay silent before it counts as failed", setPeerTimeout},
	{"RMA_STALL_WARNING", "1m0s", "How long a call waits before it prints what for; 0 turns this off", setStallWarning},
	{"RMA_CHECK", "off", "Checking mode: delay transfers and report misuse",
		onOff(func(s *Settings) *bool { return &s.Check })},
	{"RMA_REPORT", "off", "Print a page of counters and advice when the job ends",
		onOff(func(s *Settings) *bool { return &s.Report })},
	{"RMA_CROSS_MEMORY", "on", "Reach the heap windows of this node's ranks by cross-memory attach",
		onOff(func(s *Settings) *bool { return &s.CrossMemory })},
	{"RMA_METRICS_ADDR", "", "Serve Prometheus metrics at this host:port and the ports after it", setMetricsAddr},
	{"RMA_PROFILE", "", "File of transfer costs, as written by rma tune", setProfile},
	{"RMA_NODE", "", "A label: ranks with different labels count as different nodes",
		verbatim(func(s *Settings) *string { return &s.Node })},
}

func verbatim(field func(*Settings) *string) setter {
	return func(s *Settings, text string) (string, error) {
		*field(s) = text
		return text, nil
	}
}

var (
	onWords  = []string{"on", "yes", "y", "true", "1", "enable", "enabled"}
	offWords = []string{"off", "no", "n", "false", "0", "disable", "disabled"}
)

func onOff(field func(*Settings) *bool) setter {
	return func(s *Settings, text string) (string, error) {
		switch word := strings.ToLower(text); {
		case slices.Contains(onWords, word):
			*field(s) = true
			return "on", nil
		case slices.Contains(offWords, word):
			return "off", nil
		}
		return "", errors.New("want on, yes, true or 1, or else off, no, false or 0")
	}
}

func setTransports(s *Settings, text string) (string, error) {
	names := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
	unknown := func(name string) bool { return !slices.Contains(transports, name) }
	if len(names) == 0 || slices.ContainsFunc(names, unknown) {
		return "", errors.New("want one or more of shm, verbs and tcp, separated by commas")
	}
	for _, name := range transports {
		if slices.Contains(names, name) {
			s.Transports = append(s.Transports, name)
		}
	}
	return strings.Join(s.Transports, ","), nil
}

func setPeerTimeout(s *Settings, text string) (string, error) {
	d, ok := parseDuration(text)
	if !ok || d <= 0 {
		return "", errors.New("want a time above zero, such as 30, 30s or 2m")
	}
	s.PeerTimeout = d
	return d.String(), nil
}

func setStallWarning(s *Settings, text string) (string, error) {
	if slices.Contains(offWords, strings.ToLower(text)) {
		text = "0"
	}
	d, ok := parseDuration(text)
	if !ok || d < 0 {
		return "", errors.New("want a time such as 60, 500ms or 2m, or 0 for no warning")
	}
	s.StallWarning = d
	return d.String(), nil
}

var longUnits = strings.NewReplacer(
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h",
)

// parseDuration takes Go's syntax, units spelled out, and bare seconds.
func parseDuration(text string) (time.Duration, bool) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(longUnits.Replace(strings.Join(strings.Fields(strings.ToLower(text)), "")))
	return d, err == nil
}

func setMetricsAddr(s *Settings, text string) (string, error) {
	if text == "" {
		return "", nil
	}
	host, digits, splitErr := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(strings.TrimSpace(digits), 10, 16)
	if splitErr != nil || portErr != nil {
		return "", errors.New("want host:port, such as localhost:9464, or :9464 for every interface")
	}
	s.MetricsAddr = net.JoinHostPort(strings.TrimSpace(host), fmt.Sprint(port))
	return s.MetricsAddr, nil
}

func setProfile(s *Settings, path string) (_ string, err error) {
	if s.ProfilePath = path; path != "" {
		s.Profile, err = loadProfile(path)
	}
	return path, err
}
