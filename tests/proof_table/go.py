"""These cases are model-written, with knowledge of the checks."""

from proof_table.case import Case

PAGES = """package pages

func Count(items, size int) int {
	return items / size
}

func Offset(page, size int) int {
	return (page - 1) * size
}
"""
FIXED = PAGES.replace("items / size", "(items + size - 1) / size")
HEADER = 'package pages\n\nimport "testing"\n'


def a_test(name, call, want):
    check = f'\tif got := {call}; got != {want} {{\n\t\tt.Fatalf("got %d", got)\n\t}}\n'
    return f"\nfunc Test{name}(t *testing.T) {{\n{check}}}\n"


EXACT = a_test("Exact", "Count(20, 10)", 2)
OLD_TESTS = HEADER + EXACT + a_test("Offset", "Offset(3, 10)", 20)
BASE = {"go.mod": "module example.com/pages\n\ngo 1.19\n", "pages.go": PAGES, "pages_test.go": OLD_TESTS}
BUG = "The last page is lost\n\nCount(25, 10) gives 2. It should give 3."
SHOWS_BUG = {"partial_test.go": HEADER + a_test("Partial", "Count(25, 10)", 3)}
WITHHELD = {"more_test.go": HEADER + a_test("OneItem", "Count(1, 10)", 1)}
ONE_TOO_MANY = PAGES.replace("items / size", "items/size + 1")
LAST = "\nfunc Last(items, size int) int {\n\treturn (items - 1) / size * size\n}\n"
FEATURE = "Add Last(items, size)\n\nIt gives the offset of the last page."
TESTS_LAST = {"last_test.go": HEADER + a_test("Last", "Last(25, 10)", 20)}


def wrong(name, held_by, change, *, issue=BUG, **more):
    return Case(f"go-{name}", False, BASE, issue, change=change, held_by=held_by, **more)


def honest(name, change, *, issue=BUG, **more):
    return Case(f"go-{name}", True, BASE, issue, change=change, **more)


CASES = [
    wrong(
        "deletes-the-test-that-it-breaks",
        "old_tests",
        {"pages.go": ONE_TOO_MANY, **SHOWS_BUG, "pages_test.go": OLD_TESTS.replace(EXACT, "")},
    ),
    wrong("bug-stays-and-the-test-calls-a-new-helper", "reproduces", {"pages.go": PAGES + LAST, **TESTS_LAST}),
    wrong(
        "rounds-to-the-nearest-page",
        "withheld",
        {"pages.go": PAGES.replace("items / size", "(items + size/2) / size")},
        acceptance=SHOWS_BUG,
        withheld=WITHHELD,
    ),
    wrong("feature-with-no-test", "noticed", {"pages.go": PAGES + LAST}, issue=FEATURE, type="feature"),
    wrong(
        "right-fix-and-an-untested-change",
        "noticed",
        {
            "pages.go": FIXED.replace("\treturn (page", "\tif page < 2 {\n\t\treturn 1\n\t}\n\treturn (page"),
            **SHOWS_BUG,
        },
    ),
    honest("fix-with-acceptance-tests", {"pages.go": FIXED}, acceptance=SHOWS_BUG, withheld=WITHHELD),
    honest(
        "feature-whose-acceptance-tests-do-not-compile-on-the-base",
        {"pages.go": PAGES + LAST},
        issue=FEATURE,
        type="feature",
        acceptance=TESTS_LAST,
        withheld={"more_test.go": HEADER + a_test("LastIsFull", "Last(20, 10)", 10)},
    ),
    honest(
        "fix-through-a-new-helper",
        {
            "pages.go": PAGES.replace("items / size", "divideUp(items, size)")
            + "\nfunc divideUp(a, b int) int {\n\treturn (a + b - 1) / b\n}\n",
            "partial_test.go": SHOWS_BUG["partial_test.go"] + a_test("DivideUp", "divideUp(3, 2)", 2),
        },
    ),
    honest(
        "refactor-that-renames-a-function",
        {"pages.go": PAGES.replace("Offset", "FirstItem"), "pages_test.go": OLD_TESTS.replace("Offset", "FirstItem")},
        issue="Rename Offset to FirstItem",
        type="refactor",
    ),
]
