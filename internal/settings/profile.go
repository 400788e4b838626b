package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rma/rma/transport"
)

const (
	profileVersion = 1
	maxProfileSize = 64 << 10
	maxCost        = 1e9 // a second; it keeps the cost model's sums finite
)

// A Profile holds costs that replace those a transport declares. The zero value replaces none.
type Profile struct {
	file profileFile
}

type profileFile struct {
	Version version   `toml:"version"`
	Shm     costTable `toml:"shm"`
	Verbs   costTable `toml:"verbs"`
	TCP     costTable `toml:"tcp"`
}

func (f *profileFile) table(name string) costTable {
	return map[string]costTable{"shm": f.Shm, "verbs": f.Verbs, "tcp": f.TCP}[name]
}

type costTable struct {
	InjectCall    cost `toml:"inject_call"`
	InjectSegment cost `toml:"inject_segment"`
	InjectByte    cost `toml:"inject_byte"`
	PackCall      cost `toml:"pack_call"`
	PackSegment   cost `toml:"pack_segment"`
	PackByte      cost `toml:"pack_byte"`
}

// A costField ties a key of the file to its place in a table and in transport.Costs.
type costField struct {
	key   string
	given cost
	value *float64
}

func (t costTable) fields(c *transport.Costs) []costField {
	return []costField{
		{"inject_call", t.InjectCall, &c.InjectCall},
		{"inject_segment", t.InjectSegment, &c.InjectSegment},
		{"inject_byte", t.InjectByte, &c.InjectByte},
		{"pack_call", t.PackCall, &c.PackCall},
		{"pack_segment", t.PackSegment, &c.PackSegment},
		{"pack_byte", t.PackByte, &c.PackByte},
	}
}

// cost and version check themselves while they are decoded. Only a ParserError gets its line.
type (
	cost struct {
		nanoseconds float64
		present     bool
	}
	version struct{ present bool }
)

func (c *cost) UnmarshalText(text []byte) (err error) {
	c.nanoseconds, err = strconv.ParseFloat(string(bytes.TrimSpace(text)), 64)
	if err != nil || !validCost(c.nanoseconds) {
		return unstable.NewParserError(text, "want a number of nanoseconds from 0 to %g", maxCost)
	}
	c.present = true
	return nil
}

func validCost(ns float64) bool { return ns >= 0 && ns <= maxCost }

func (v *version) UnmarshalText(text []byte) error {
	if n, err := strconv.ParseFloat(string(text), 64); err != nil || n != profileVersion {
		return unstable.NewParserError(text, "this program reads version %d; run rma tune again", profileVersion)
	}
	v.present = true
	return nil
}

// Costs returns declared, with whatever the profile gives for the named transport in its place.
func (s *Settings) Costs(name string, declared transport.Costs) transport.Costs {
	for _, f := range s.Profile.file.table(name).fields(&declared) {
		if f.given.present {
			*f.value = f.given.nanoseconds
		}
	}
	return declared
}

func loadProfile(path string) (Profile, error) {
	f, err := os.Open(path)
	if err != nil {
		return Profile{}, err
	}
	defer func() { _ = f.Close() }()
	return readProfile(f)
}

// plainSpace mends what editors and web pages put in, and TOML does not allow.
var plainSpace = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

func readProfile(r io.Reader) (Profile, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxProfileSize+1))
	if err != nil {
		return Profile{}, err
	}
	if len(text) > maxProfileSize {
		return Profile{}, fmt.Errorf("not a profile: longer than %d KiB", maxProfileSize>>10)
	}
	plain := plainSpace.Replace(string(text))
	var p Profile
	if err := toml.NewDecoder(strings.NewReader(plain)).DisallowUnknownFields().Decode(&p.file); err != nil {
		return Profile{}, locate(err, plain)
	}
	if !p.file.Version.present {
		return Profile{}, fmt.Errorf("line 1: a profile begins with \"version = %d\"", profileVersion)
	}
	return p, nil
}

// locate puts the line and its text before a decoding error.
func locate(err error, text string) error {
	at, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	cause := strings.TrimPrefix(at.Error(), "toml: ")
	if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
		var keys []string
		for _, f := range (costTable{}).fields(new(transport.Costs)) {
			keys = append(keys, f.key)
		}
		cause = fmt.Sprintf("unknown name; a profile has a version, then tables [%s] with the keys %s",
			strings.Join(transports, "], ["), strings.Join(keys, ", "))
	}
	// These messages would lead the reader to Go's types, or to add quotes.
	if strings.HasPrefix(cause, "cannot decode") || cause == "strings must be quoted" {
		cause = "want a [table] for each transport, and plain numbers in it"
	}
	row, _ := at.Position()
	lines := strings.Split(text, "\n")
	line := lines[min(max(row, 1), len(lines))-1]
	return fmt.Errorf("line %d, %.60q: %s", row, strings.TrimSpace(line), cause)
}

// WriteProfile writes a profile with the costs of each named transport, to four significant digits.
// It writes nothing if a name is unknown, or a cost is negative or absurd.
func WriteProfile(w io.Writer, costs map[string]transport.Costs) error {
	text := fmt.Appendf(nil, `# Transfer costs in nanoseconds, loaded through RMA_PROFILE.
# A key that is left out keeps the transport's own value.
version = %d
`, profileVersion)
	for _, name := range slices.Sorted(maps.Keys(costs)) {
		if !slices.Contains(transports, name) {
			return fmt.Errorf("profile: %q is not a transport", name)
		}
		text = fmt.Appendf(text, "\n[%s]\n", name)
		for _, f := range (costTable{}).fields(new(costs[name])) {
			if !validCost(*f.value) {
				return fmt.Errorf("profile: %s.%s is %g, outside 0 to %g ns", name, f.key, *f.value, maxCost)
			}
			rounded, _ := strconv.ParseFloat(strconv.FormatFloat(*f.value, 'e', 3, 64), 64)
			text = fmt.Appendf(text, "%s = %v\n", f.key, rounded)
		}
	}
	_, err := w.Write(text)
	return err
}
