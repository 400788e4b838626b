package settings

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/rma/rma/transport"
)

var declared = transport.Costs{InjectCall: 1, InjectSegment: 2, InjectByte: 3, PackCall: 4, PackSegment: 5, PackByte: 6}

func loadText(t *testing.T, text string) (*Settings, error) {
	clearEnvironment(t)
	path := filepath.Join(t.TempDir(), "profile.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(Set("RMA_PROFILE", path))
}

func wantCosts(t *testing.T, text, name string, want transport.Costs) {
	t.Helper()
	s, err := loadText(t, text)
	if err != nil {
		t.Errorf("%q: %v", text, err)
	} else if got := s.Costs(name, declared); got != want {
		t.Errorf("%q gives %s %+v, want %+v", text, name, got, want)
	}
}

func TestWrittenProfileLoads(t *testing.T) {
	want := transport.Costs{InjectCall: 12340, InjectSegment: 0, InjectByte: 1.5e-7, PackCall: maxCost, PackSegment: 2.5, PackByte: 0.03333}
	measured := want
	measured.PackByte = 1.0 / 30
	var text bytes.Buffer
	if err := WriteProfile(&text, map[string]transport.Costs{"tcp": measured, "shm": {}}); err != nil {
		t.Fatal(err)
	}
	wantCosts(t, text.String(), "tcp", want)
	wantCosts(t, text.String(), "shm", transport.Costs{})
	wantCosts(t, text.String(), "verbs", declared)

	wantError(t, WriteProfile(io.Discard, map[string]transport.Costs{"udp": {}}), "udp")
	wantError(t, WriteProfile(io.Discard, map[string]transport.Costs{"tcp": {PackByte: math.NaN()}}), "tcp.pack_byte")
}

func TestEditedProfiles(t *testing.T) {
	const clean = "version = 1\n[tcp]\npack_call = 1500\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := declared
	want.PackCall = 1500
	for _, text := range []string{
		clean, utf16, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ToUpper(clean),
		strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, " ", "\u00a0"), "# caf\xe9\n" + clean,
		"version=1\n\n  [ tcp ] # tuned\n\tpack_call=1_500.0",
		"version = \"1\"\ntcp.pack_call = \"1.5e3\"",
	} {
		wantCosts(t, text, "tcp", want)
	}
}

func TestManualsProfileLoads(t *testing.T) {
	_, text, _ := strings.Cut(manual(t), "```toml\n")
	text, _, _ = strings.Cut(text, "```")
	wantCosts(t, text, "verbs", transport.Costs{InjectCall: 1500, InjectSegment: 60, InjectByte: 0.08, PackCall: 3000, PackSegment: 2, PackByte: 0.2})
}

var wrongProfiles = []struct{ text, line, cause string }{
	{"", "line 1", "version = 1"},
	{"\nversion = 2", "line 2", "run rma tune again"},
	{"version = 1\n[udp]\npack_call = 1", "line 2", "[shm], [verbs], [tcp]"},
	{"version = 1\n[tcp]\npack_cal = 1", "line 3", "pack_call"},
	{"version = 1\npack_call = 1", "line 2", "tables"},
	{"version = 1\n[tcp]\npack_call = -1", "line 3", "nanoseconds"},
	{"version = 1\n[tcp]\npack_call = nan", "line 3", "nanoseconds"},
	{"version = 1\n[tcp]\npack_call = true", "line 3", "nanoseconds"},
	{"version = 1\n[tcp]\npack_call = 1,5", "line 3", "1,5"},
	{"version = 1\n[tcp]\npack_call = 2us", "line 3", "plain numbers"},
	{"version = 1\n[tcp]\npack_call = [1]", "line 3", "plain numbers"},
	{"version = 1\n[tcp.pack_call]\nx = 1", "line 3", "unknown"},
	{"version = 1\n[tcp]\npack_call = 1\npack_call = 2", "line 4", "already"},
	{"version = 1\ntcp = " + strings.Repeat("[", 60000), "line 2", "tcp"},
	{strings.Repeat("#", maxProfileSize+1), "", "64 KiB"},
}

func TestWrongProfiles(t *testing.T) {
	for _, c := range wrongProfiles {
		_, err := loadText(t, c.text)
		wantError(t, err, "RMA_PROFILE", "profile.toml", c.line, c.cause)
	}
}

func FuzzProfile(f *testing.F) {
	f.Add("version = 1\n[shm]\ninject_byte = 0.5\n[tcp]\npack_call = 1e3\n")
	for _, c := range wrongProfiles {
		f.Add(c.text[:min(len(c.text), 100)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := readProfile(strings.NewReader(text))
		if err != nil {
			return
		}
		costs := map[string]transport.Costs{}
		for _, name := range transports {
			costs[name] = (&Settings{Profile: p}).Costs(name, declared)
		}
		if err := WriteProfile(io.Discard, costs); err != nil {
			t.Fatalf("accepted a cost that is invalid: %v", err)
		}
	})
}
