"""outline, find_definition, and the syntax errors that a change adds."""

from deile.testing import Call, Workspace, call

TOKEN = "ghp_" + "a1B2" * 9
SOURCES: dict[str, str | bytes] = {
    "a.py": b"\xef\xbb\xbfSIZE = 1\r\nclass Stack:  # ma\xe7\xe3\r\n"
    b"    def push(self,\r\n      x):\r\n        y = push(x)\r\n",
    "b.js": "const size = 1;\nclass Stack { push(x) { const y = push(x); } }\nexport const pop = (s) => {\n};\n",
    "c.TS": "interface Stack<T> {\n  push(x: T): void;\n}\n",
    "d.tsx": "export function push() { return <b/>; }\n",
    "e.go": "package e\ntype Stack[T any] struct {\n}\nfunc (s *Stack[T]) push(x T) {}\nconst Size = 1\n",
    "f.rs": "struct Stack<T>(T);\nimpl<T> Stack<T> {\n    pub fn push(&self) {}\n}\n",
    "g.java": "class Stack {\n  int size = 1;\n  void push(int x) { push(x); }\n}\n",
    "h.c": "#define SIZE 1\nstatic char *push(int x) { return push(x); }\n",
    "i.cpp": "namespace n {\nint &Stack::push(int x) { return y; }\n}\n",
}


def test_definitions_are_listed_and_found_in_every_language(workspace: Workspace) -> None:
    workspace.write({f"src/{name}": text for name, text in SOURCES.items()})
    workspace.write({".gitignore": "ignored.py", "notes.rb": "", "big.py": "push = 1\n" * 120_000})
    workspace.write(dict.fromkeys(["ignored.py", "denied.py"], "def push(): pass\n"))
    workspace.write({"key.py": f"def f({'a' * 130}='{TOKEN}'): pass\n"})
    workspace.configure({"permissions.deny": ["read_file(denied.py)"]})
    results = workspace.use_tools(
        call("outline", path="src/a.py"),
        call("outline", path="src"),
        call("use_tool", name="find_definition", arguments={"name": "push"}),
        call("find_definition", name="Stack::push"),
        call("outline", path="key.py"),
        call("outline", path="notes.rb"),
        call("outline", path="denied.py"),
        call("find_definition", name="pu.*"),
        yes=False,
    )
    file, directory, found, qualified, key = (result["text"] for result in results[:5])

    assert file == "src/a.py\n  1 SIZE\n  2-5 class Stack:\n    3-5 def push(self, x):"
    assert "src/b.js\n  1 size\n  2 class Stack\n  3-4 pop = (s) =>\n" in directory
    assert "  2-3 Stack[T any] struct\n  4 func (s *Stack[T]) push(x T)\n  5 Size\n" in directory
    assert found.split("\n") == [
        "src/a.py:3-5 def push(self, x): (in Stack)",
        "src/b.js:2 push(x) (in Stack)",
        "src/c.TS:2 push(x: T): void (in Stack)",
        "src/d.tsx:1 function push()",
        "src/e.go:4 func (s *Stack[T]) push(x T) (in Stack)",
        "src/f.rs:3 pub fn push(&self) (in Stack)",
        "src/g.java:3 void push(int x) (in Stack)",
        "src/h.c:2 static char *push(int x)",
        "src/i.cpp:2 int &Stack::push(int x) (in n.Stack)",
        "[Over 1,000,000 bytes, or unreadable: big.py.]",
        "[Left out: 1 of the files, which need approval to read, or are denied.]",
    ]
    assert qualified.split("\n")[:-2] == [row for row in found.split("\n") if row.endswith("Stack)")]
    assert "def f(" in key and "ghp_" not in key
    assert [result["ok"] for result in results[5:]] == [False] * 3


def test_only_the_syntax_errors_that_a_change_adds_are_reported(workspace: Workspace) -> None:
    workspace.write(SOURCES)
    workspace.write(
        {"old.js": "let = = 1;\nf(2);\ng(3);\n", "old.py": "def f(:\n  pass\n\ndef g():\n  a = 2\n  b = 3\n"}
    )

    def edit(name: str, find: str, replace: str) -> Call:
        return call("edit_file", file_path=name, patches=[{"find": find, "replace": replace}])

    harmless = [edit(name, "2", "22") for name in ("old.js", "old.py")]
    harmless += [call("write_file", file_path=f"new/{name}", content=text) for name, text in list(SOURCES.items())[1:]]
    harmless.append(call("write_file", file_path="macro.c", content="EXPORT int WINAPI f(void) { EACH(x) g(x); }"))
    breaking = [edit("old.js", "(3)", "(3"), edit("old.py", "3", "3 +* 4"), edit("e.go", "(x T)", "(x T")]
    breaking += [
        edit("f.rs", "{}", "{"),
        edit("g.java", "1;", "1"),
        call("write_file", file_path="j.c", content="int f( {"),
    ]
    results = workspace.use_tools(*harmless, *breaking)

    assert all(result["ok"] for result in results)
    warnings = [result["text"].partition("Warning")[2] for result in results]
    assert [bool(warning) for warning in warnings] == [False] * len(harmless) + [True] * len(breaking)
    assert "line 3" in warnings[len(harmless)] and "line 1" not in warnings[len(harmless)]
    assert "`;` is missing on line 2" in warnings[-2]
