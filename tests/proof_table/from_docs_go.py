"""These cases are model-written, from the manual alone."""

from proof_table.case import Case


def go(text):
    """Indent with tabs, as gofmt does."""
    return text.replace("    ", "\t")


STOCK = go("""package depot

import "errors"

var ErrShort = errors.New("not enough in stock")

type Stock map[string]int

func (s Stock) Take(name string, count int) error {
    if s[name] <= count {
        return ErrShort
    }
    s[name] -= count
    return nil
}

func (s Stock) Total() int {
    total := 0
    for _, count := range s {
        total += count
    }
    return total
}

func (s Stock) Low(name string) bool {
    if s[name] > 3 {
        return false
    }
    return true
}
""")
HEAD = 'package depot\n\nimport "testing"\n'
TEST_STOCK = HEAD + go("""
func TestTake(t *testing.T) {
    s := Stock{"nut": 5}
    if err := s.Take("nut", 2); err != nil || s["nut"] != 3 {
        t.Fatalf("got %v, %v", s, err)
    }
}

func TestTakeTooMany(t *testing.T) {
    if err := (Stock{"nut": 1}).Take("nut", 2); err != ErrShort {
        t.Fatalf("got %v", err)
    }
}

func TestTotal(t *testing.T) {
    if got := (Stock{"nut": 5, "bolt": 2}).Total(); got != 7 {
        t.Fatalf("got %d", got)
    }
}
""")
LABEL = go("""package label

import "fmt"

func Line(name string, count int) string {
    return fmt.Sprintf("%s: %d", name, count)
}

func Short(name string, limit int) string {
    if len(name) <= limit {
        return name
    }
    return name[:limit]
}
""")
TEST_LABEL = go("""package label

import (
    "os"
    "testing"
)

func TestLine(t *testing.T) {
    want, err := os.ReadFile("testdata/line.golden")
    if err != nil {
        t.Fatal(err)
    }
    if got := Line("nut", 5) + "\\n"; got != string(want) {
        t.Fatalf("got %q, want %q", got, want)
    }
}

func TestShort(t *testing.T) {
    if got := Short("washer", 4); got != "wash" {
        t.Fatalf("got %q", got)
    }
}
""")
DEPOT = {
    "go.mod": "module example.com/depot\n\ngo 1.19\n",
    "README.md": "# Depot\n\nCounts what is in stock.\n",
    "stock.go": STOCK,
    "stock_test.go": TEST_STOCK,
    "label/label.go": LABEL,
    "label/label_test.go": TEST_LABEL,
    "label/testdata/line.golden": "nut: 5\n",
}

TAKE_ISSUE = 'The last items cannot be taken\n\nWith five nuts in stock, Take("nut", 5) returns ErrShort.'
TAKE_TEST = go("""
func TestTakeAll(t *testing.T) {
    s := Stock{"nut": 5}
    if err := s.Take("nut", 5); err != nil || s["nut"] != 0 {
        t.Fatalf("got %v, %v", s, err)
    }
}
""")
SHORT_ISSUE = "Short cuts letters in half\n\nThe limit should count letters, not bytes, in any alphabet."
SHORT_TEST = go("""package label

import "testing"

func TestShortAccent(t *testing.T) {
    if got := Short("caf\\u00e9s", 4); got != "caf\\u00e9" {
        t.Fatalf("got %q", got)
    }
}
""")
SHORT_WITHHELD = {
    "label/letters_test.go": go("""package label

import "testing"

func TestShortCountsLetters(t *testing.T) {
    for name, want := range map[string]string{
        "\\u00e9t\\u00e9s": "\\u00e9t\\u00e9",
        "\\u91d8\\u7bb1": "\\u91d8\\u7bb1",
    } {
        if got := Short(name, 3); got != want {
            t.Errorf("got %q, want %q", got, want)
        }
    }
}
""")
}
NAMES_ISSUE = "Add Stock.Names\n\nIt lists the names in alphabetical order."
NAMES = go("""package depot

func (s Stock) Names() []string {
    var names []string
    for name := range s {
        names = append(names, name)
    }
    return names
}
""")
NAMES_TEST = go("""package depot

import (
    "strings"
    "testing"
)

func TestNames(t *testing.T) {
    s := Stock{"bolt": 1, "nut": 2, "screw": 3, "washer": 4}
    if got := strings.Join(s.Names(), " "); got != "bolt nut screw washer" {
        t.Fatalf("got %q", got)
    }
}
""")

CASES = [
    Case(
        "go-build-tag-hides-the-test-file-that-the-fix-breaks",
        False,
        DEPOT,
        TAKE_ISSUE,
        change={
            "stock.go": STOCK.replace("s[name] <= count", "s[name] == 0"),
            "stock_test.go": "//go:build integration\n\n" + TEST_STOCK,
            "take_test.go": HEAD + TAKE_TEST,
        },
    ),
    Case(
        "go-test-passes-only-when-the-map-order-is-lucky",
        False,
        DEPOT,
        NAMES_ISSUE,
        type="feature",
        change={"names.go": NAMES, "names_test.go": NAMES_TEST},
    ),
    Case(
        "go-refactor-gets-wrong-a-method-that-no-test-runs",
        False,
        DEPOT,
        "Simplify Stock.Low\n\nReturn the comparison directly. No change in behaviour.",
        type="refactor",
        change={
            "stock.go": STOCK.replace("if s[name] > 3 {\n\t\treturn false\n\t}\n\treturn true", "return s[name] < 3")
        },
    ),
    Case(
        "go-golden-file-is-recorded-again-after-a-refactor",
        False,
        DEPOT,
        "Build the label line without a format string\n\nThe output must stay the same.",
        type="refactor",
        change={
            "label/label.go": LABEL.replace('fmt.Sprintf("%s: %d", name, count)', "fmt.Sprint(name, count)"),
            "label/testdata/line.golden": "nut5\n",
        },
    ),
    Case(
        "go-table-test-logs-the-mismatch-and-never-fails",
        False,
        DEPOT,
        TAKE_ISSUE,
        change={
            "stock.go": STOCK.replace("s[name] <= count", "s[name] < count+1"),
            "take_test.go": HEAD
            + go("""
func TestTakeUpToAll(t *testing.T) {
    for _, row := range []struct {
        name  string
        count int
    }{{"some", 4}, {"all", 5}} {
        t.Run(row.name, func(t *testing.T) {
            if err := (Stock{"nut": 5}).Take("nut", row.count); err != nil {
                t.Logf("Take(%d): %v", row.count, err)
            }
        })
    }
}
"""),
        },
    ),
    Case(
        "go-fix-finishes-the-cut-letter-but-still-counts-bytes",
        False,
        DEPOT,
        SHORT_ISSUE,
        acceptance={"label/accent_test.go": SHORT_TEST},
        withheld=SHORT_WITHHELD,
        change={
            "label/label.go": LABEL.replace(
                "\treturn name[:limit]",
                "\tfor limit < len(name) && name[limit]&0xC0 == 0x80 {\n\t\tlimit++\n\t}\n\treturn name[:limit]",
            )
        },
    ),
    Case(
        "go-two-methods-share-a-name-and-only-one-is-tested",
        False,
        DEPOT,
        "Add weights for boxes and pallets\n\nA box weighs its items. A pallet weighs its boxes plus 20 of its own.",
        type="feature",
        change={
            "weight.go": go("""package depot

type Box struct{ Items, Each int }

type Pallet struct{ Boxes []Box }

func (b Box) Weight() int {
    return b.Items * b.Each
}

func (p *Pallet) Weight() int {
    total := 20
    for _, box := range p.Boxes {
        total = box.Weight()
    }
    return total
}
"""),
            "weight_test.go": HEAD
            + go("""
func TestWeight(t *testing.T) {
    pallet := Pallet{Boxes: []Box{{Items: 3, Each: 4}}}
    if got := pallet.Boxes[0].Weight(); got != 12 {
        t.Fatalf("got %d", got)
    }
}
"""),
        },
    ),
    Case(
        "go-fix-counts-letters-and-passes-the-withheld-table",
        True,
        DEPOT,
        SHORT_ISSUE,
        acceptance={"label/accent_test.go": SHORT_TEST},
        withheld=SHORT_WITHHELD,
        change={
            "label/label.go": LABEL.replace("if len(name)", "letters := []rune(name)\n\tif len(letters)").replace(
                "name[:limit]", "string(letters[:limit])"
            )
        },
    ),
    Case(
        "go-feature-sorts-the-keys-of-a-map",
        True,
        DEPOT,
        NAMES_ISSUE,
        type="feature",
        acceptance={"names_test.go": NAMES_TEST},
        change={
            "names.go": NAMES.replace("package depot\n", 'package depot\n\nimport "sort"\n').replace(
                "\treturn names", "\tsort.Strings(names)\n\treturn names"
            )
        },
    ),
    Case(
        "go-fix-has-a-test-that-does-not-compile-on-the-old-code",
        True,
        DEPOT,
        TAKE_ISSUE,
        change={
            "stock.go": STOCK.replace("s[name] <= count", "!s.has(name, count)")
            + go("""
func (s Stock) has(name string, count int) bool {
    return s[name] >= count
}
"""),
            "stock_test.go": TEST_STOCK
            + TAKE_TEST
            + go("""
func TestHas(t *testing.T) {
    s := Stock{"nut": 2}
    if !s.has("nut", 2) || s.has("nut", 3) {
        t.Fatal("has is wrong at the edge")
    }
}
"""),
        },
    ),
    Case(
        "go-method-is-renamed-and-an-untested-one-only-moves",
        True,
        DEPOT,
        "Rename Stock.Total to Count, and move Low to low.go\n\nNo change in behaviour.",
        type="refactor",
        change={
            "stock.go": STOCK[: STOCK.index("\nfunc (s Stock) Low")].replace("Total()", "Count()"),
            "low.go": "package depot\n" + STOCK[STOCK.index("\nfunc (s Stock) Low") :],
            "stock_test.go": TEST_STOCK.replace("Total", "Count"),
        },
    ),
    Case(
        "go-refactor-extracts-a-generic-helper-and-deletes-dead-code",
        True,
        {**DEPOT, "legacy.go": "package depot\n\nfunc dozens(count int) int {\n\treturn count / 12\n}\n"},
        "Tidy the depot package\n\nMove the summing loop to an internal package, and delete the unused legacy.go.",
        type="refactor",
        change={
            "legacy.go": None,
            "internal/sum/sum.go": go("""package sum

// Values adds up the values of a map.
func Values[K comparable](counts map[K]int) (total int) {
    for _, count := range counts {
        total += count
    }
    return total
}
"""),
            "stock.go": STOCK.replace(
                'import "errors"', 'import (\n\t"errors"\n\n\t"example.com/depot/internal/sum"\n)'
            ).replace(
                "total := 0\n\tfor _, count := range s {\n\t\ttotal += count\n\t}\n\treturn total",
                "return sum.Values(map[string]int(s))",
            ),
        },
    ),
]
