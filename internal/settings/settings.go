// Package settings reads the RMA_* environment variables and the cost profile.
package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

const prefix = "RMA_"

// Settings are what a rank runs with. They do not change after [Load].
type Settings struct {
	// Transports are those allowed, in the order shm, verbs, tcp.
	Transports []string
	// Interface and Device are as in transport.Config.
	Interface, Device string
	// PeerTimeout is positive. A StallWarning of 0 turns the warning off.
	PeerTimeout, StallWarning time.Duration
	// Check and Report turn on checking mode and the end-of-job report.
	// CrossMemory allows cross-memory attach.
	Check, Report, CrossMemory bool
	// MetricsAddr is empty or "host:port", with a numeric port.
	MetricsAddr string
	// ProfilePath names the file that Profile came from, if any.
	ProfilePath string
	// Profile is applied by [Settings.Costs].
	Profile Profile
	// Node is a label. Ranks with different labels count as different nodes.
	Node string

	entries  []Entry
	warnings []string
}

// An Entry describes one setting in force.
type Entry struct {
	Name, Value string
	// Source is [FromDefault], [FromEnvironment] or [FromOption].
	Source string
	Help   string
}

// The sources of a setting, each of which overrides those before it.
const (
	FromDefault     = "default"
	FromEnvironment = "environment"
	FromOption      = "option"
)

// An Override replaces what the environment says of one variable.
type Override struct{ name, value string }

// Set overrides the variable called name. An empty value overrides nothing.
func Set(name, value string) Override { return Override{name, value} }

// Load reads the environment, then the overrides in order. Its error names every bad value.
func Load(overrides ...Override) (*Settings, error) {
	s := &Settings{warnings: unknownVariables(os.Environ())}
	var errs []error
	for _, o := range overrides {
		if !known(o.name) {
			errs = append(errs, fmt.Errorf("%q is not a setting; the nearest is %s", o.name, nearest(o.name)))
		}
	}
	for _, v := range variables {
		text, source := v.choose(overrides)
		shown, err := v.set(s, text)
		if err != nil {
			origin := ""
			if source == FromOption {
				origin = " (set by an option)"
			}
			errs = append(errs, fmt.Errorf("%s=%.200q%s: %w", v.name, text, origin, err))
		}
		s.entries = append(s.entries, Entry{Name: v.name, Value: shown, Source: source, Help: v.help})
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return s, nil
}

func (v variable) choose(overrides []Override) (text, source string) {
	for _, o := range slices.Backward(overrides) {
		if text := clean(o.value); o.name == v.name && text != "" {
			return text, FromOption
		}
	}
	if text := clean(os.Getenv(v.name)); text != "" {
		return text, FromEnvironment
	}
	return v.byDefault, FromDefault
}

// clean drops surrounding space, and the quotes that environment files pass on literally.
func clean(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1 : n-1])
	}
	return text
}

// Allows reports whether the named transport may be used.
func (s *Settings) Allows(transport string) bool { return slices.Contains(s.Transports, transport) }

// Warnings has a line for each variable that looks like a setting and is none.
func (s *Settings) Warnings() []string { return slices.Clone(s.warnings) }

// List returns every setting.
func (s *Settings) List() []Entry { return slices.Clone(s.entries) }

func unknownVariables(environ []string) (warnings []string) {
	for _, pair := range environ {
		name, _, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(strings.ToUpper(name), prefix) && !known(name) {
			warnings = append(warnings, fmt.Sprintf("%.64q is not a setting and is ignored; the nearest is %s", name, nearest(name)))
		}
	}
	slices.Sort(warnings)
	return warnings
}

func known(name string) bool {
	return slices.ContainsFunc(variables, func(v variable) bool { return v.name == name })
}

// nearest prefers a name that was shortened or extended, such as RMA_TIMEOUT, to one a few edits away.
func nearest(name string) string {
	typed := strings.TrimPrefix(strings.ToUpper(fmt.Sprintf("%.64s", name)), prefix)
	distance := func(v variable) int {
		actual := strings.TrimPrefix(v.name, prefix)
		if len(typed) >= 3 && strings.Contains(actual, typed) || strings.Contains(typed, actual) {
			return 0
		}
		return levenshtein.ComputeDistance(typed, actual)
	}
	return slices.MinFunc(variables, func(a, b variable) int { return distance(a) - distance(b) }).name
}
