package settings

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// clearEnvironment hides the settings under which the tests themselves were started.
func clearEnvironment(t *testing.T) {
	for _, v := range variables {
		t.Setenv(v.name, "")
	}
}

func mustLoad(t *testing.T, overrides ...Override) *Settings {
	t.Helper()
	s, err := Load(overrides...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func entry(s *Settings, name string) Entry {
	list := s.List()
	return list[slices.IndexFunc(list, func(e Entry) bool { return e.Name == name })]
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %v lacks %q", err, part)
		}
	}
}

func TestDefaults(t *testing.T) {
	clearEnvironment(t)
	s := mustLoad(t)
	if !slices.Equal(s.Transports, transports) || s.PeerTimeout != 30*time.Second || s.StallWarning != time.Minute ||
		s.Check || s.Report || !s.CrossMemory {
		t.Errorf("defaults are %+v", s)
	}
}

func TestEveryVariableReachesItsField(t *testing.T) {
	clearEnvironment(t)
	s := mustLoad(t, Set("RMA_TRANSPORT", "tcp"), Set("RMA_INTERFACE", "ib0"), Set("RMA_DEVICE", "mlx5_0:1"),
		Set("RMA_PEER_TIMEOUT", "5"), Set("RMA_STALL_WARNING", "7"), Set("RMA_CHECK", "1"),
		Set("RMA_CROSS_MEMORY", "0"), Set("RMA_METRICS_ADDR", ":9464"), Set("RMA_NODE", "Left"))
	got := fmt.Sprintln(s.Allows("tcp"), s.Allows("shm"), s.Interface, s.Device, s.PeerTimeout, s.StallWarning,
		s.Check, s.Report, s.CrossMemory, s.MetricsAddr, s.Node)
	if want := "true false ib0 mlx5_0:1 5s 7s true false false :9464 Left\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	clearEnvironment(t)
	for _, c := range []struct{ name, typed, want string }{
		{"RMA_TRANSPORT", " TCP, Shm ,tcp,\r", "shm,tcp"},
		{"RMA_TRANSPORT", `"verbs tcp"`, "verbs,tcp"},
		{"RMA_TRANSPORT", "  ", "shm,verbs,tcp"},
		{"RMA_CHECK", "Yes", "on"},
		{"RMA_REPORT", " TRUE\r\n", "on"},
		{"RMA_CROSS_MEMORY", "No", "off"},
		{"RMA_PEER_TIMEOUT", "90", "1m30s"},
		{"RMA_PEER_TIMEOUT", "0.5", "500ms"},
		{"RMA_PEER_TIMEOUT", "2 Min", "2m0s"},
		{"RMA_PEER_TIMEOUT", "1 hour 10 seconds", "1h0m10s"},
		{"RMA_STALL_WARNING", "0", "0s"},
		{"RMA_STALL_WARNING", "OFF", "0s"},
		{"RMA_METRICS_ADDR", " [::1]:9464 ", "[::1]:9464"},
	} {
		t.Setenv(c.name, c.typed)
		if got := entry(mustLoad(t), c.name).Value; got != c.want {
			t.Errorf("%s=%q is %q, want %q", c.name, c.typed, got, c.want)
		}
	}
}

func TestBadValues(t *testing.T) {
	clearEnvironment(t)
	for _, c := range []struct{ name, typed, accepted string }{
		{"RMA_TRANSPORT", "shm,udp", "shm, verbs and tcp"},
		{"RMA_TRANSPORT", ",", "shm, verbs and tcp"},
		{"RMA_CHECK", "maybe", "on, yes"},
		{"RMA_PEER_TIMEOUT", "0", "above zero"},
		{"RMA_PEER_TIMEOUT", "NaN", "30s"},
		{"RMA_PEER_TIMEOUT", "99999999999999", "30s"},
		{"RMA_STALL_WARNING", "-1", "0 for no warning"},
		{"RMA_METRICS_ADDR", "9464", "host:port"},
		{"RMA_METRICS_ADDR", "localhost:70000", "host:port"},
		{"RMA_PROFILE", "absent.toml", "no such file"},
	} {
		_, err := Load(Set(c.name, c.typed))
		wantError(t, err, c.name, c.typed, c.accepted)
	}
	_, err := Load(Set("RMA_CHEK", "1"))
	wantError(t, err, "RMA_CHEK", "RMA_CHECK")
}

func TestSources(t *testing.T) {
	clearEnvironment(t)
	t.Setenv("RMA_NODE", "a")
	t.Setenv("RMA_CHECK", "overridden, so never parsed")
	s := mustLoad(t, Set("RMA_CHECK", "off"), Set("RMA_CHECK", "on"), Set("RMA_NODE", ""))
	for name, want := range map[string]string{"RMA_NODE": "a environment", "RMA_CHECK": "on option", "RMA_REPORT": "off default"} {
		if e := entry(s, name); e.Value+" "+e.Source != want {
			t.Errorf("%s is %+v, want %s", name, e, want)
		}
	}
}

func TestUnknownVariables(t *testing.T) {
	clearEnvironment(t)
	for typed, want := range map[string]string{
		"RMA_TRANSPORTS": "RMA_TRANSPORT", "rma_check": "RMA_CHECK", "RMA_TIMEOUT": "RMA_PEER_TIMEOUT", "RMA_DEVCIE": "RMA_DEVICE",
	} {
		t.Setenv(typed, "1")
		warnings := mustLoad(t).Warnings()
		if !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, typed) && strings.HasSuffix(w, want) }) {
			t.Errorf("no warning leads from %s to %s in %q", typed, want, warnings)
		}
	}
	if got := unknownVariables([]string{"RMA_CHECK=1", "KARMA_X=1", "RMAN=1"}); got != nil {
		t.Errorf("needless warnings: %q", got)
	}
}

func manual(t *testing.T) string {
	text, err := os.ReadFile("../../docs/clusters.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualListsTheSettings(t *testing.T) {
	clearEnvironment(t)
	want := "|---|---|---|\n"
	for _, e := range mustLoad(t).List() {
		want += strings.Replace(fmt.Sprintf("| `%s` | `%s` | %s |\n", e.Name, e.Value, e.Help), "`` ", "", 1)
	}
	if !strings.Contains(manual(t), want+"\n") {
		t.Errorf("docs/clusters.md lacks this table:\n%s", want)
	}
}
