package datatype_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// Each recipe in the manual names an Example, of which it must be an excerpt.
func TestRecipesComeFromExamples(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return strings.NewReplacer("\t", "", "\r", "").Replace(string(text))
	}
	examples := read("example_test.go")
	recipes := regexp.MustCompile("(?s)<!-- (Example\\w+) -->\n```go\n(.*?)```").FindAllStringSubmatch(read("../docs/datatypes.md"), -1)
	if len(recipes) == 0 {
		t.Fatal("the manual has no recipes")
	}
	for _, recipe := range recipes {
		_, body, _ := strings.Cut(examples, "func "+recipe[1]+"(")
		if body, _, _ = strings.Cut(body, "// Output:"); !strings.Contains(body, recipe[2]) {
			t.Errorf("%s does not contain:\n%s", recipe[1], recipe[2])
		}
	}
}
