"""Which commands run unasked. There is no terminal here, so a question is a refusal."""

import random
from collections.abc import Sequence

import pytest

from deile.testing import Call, Workspace, call

READ_ONLY = [
    "ls -la",
    "pwd; echo done",
    "cat a.txt | sort -u | head -n 3 | wc -l",
    "cat a.txt 2>&1 || true",
    "ls sub 2> /dev/null",
    "cd sub && cat b.txt ../a.txt",
    "(cd sub; ls) && { ls; }",
    "grep -rn 'one|two' sub",
    "grep -n -e one -A2 a.txt",
    "rg -n one sub",
    "sed -n '1,2p' a.txt",
    "wc -l *.txt sub/*",
    "find . -name '*.txt' -not -path './.git/*'",
    "git status --short && git log --oneline -5 && git diff HEAD -- a.txt",
    "git -C sub --no-pager show HEAD:a.txt",
    "git branch -a; git remote -v; git stash list",
    "LANG=C sort < a.txt",
    'echo "in $(pwd), `ls`, ${HOME:-nowhere}, $((1 + 2))"',
    "cmp a.txt a.txt",
    "if [ -f a.txt ]; then echo yes; else echo no; fi",
    "for n in 1 2; do echo $n; done",
    "set -euo pipefail; name=a; printf '%s\\n' \"$name\"",
    "command -v git",
    "bash -c 'ls sub'",
    "ls \\\n  sub # ; touch marker",
    "echo one > new.txt; echo two >> $TMPDIR/note",
    "cat > new.txt <<'END'\n$(touch marker)\nEND",
    "cat <<END | wc -l\nin $HOME\nEND",
]

RIDERS = [
    *(f"ls{joint}RIDER" for joint in ("; ", " && ", " x || ", " | ", " |& ", " & ", "\n", " # a\n", " \\\n; ")),
    "ls $(RIDER)",
    "ls `RIDER`",
    'ls "a $(RIDER)"',
    'ls "`RIDER`"',
    "ls ${x:-$(RIDER)}",
    "ls ${x:-`RIDER`}",
    "ls $(( $(RIDER) ))",
    "ls $(ls $(RIDER))",
    "ls <(RIDER)",
    "ls > >(RIDER)",
    "ls > $(RIDER)",
    "ls <<< $(RIDER)",
    "ls <<END\n$(RIDER)\nEND",
    "ls <<END\n`RIDER`\nEND",
    "ls <<END; RIDER\nEND",
    "ls <<'END' && RIDER\nEND",
    "ls <<'END'\nEND\nRIDER",
    "ls a#b; RIDER",
    "ls \\ #; RIDER",
    "ls $'\\''; RIDER",
    "x=$(RIDER) ls",
    "x=$(RIDER)",
    "(ls; RIDER)",
    "{ ls; RIDER; }",
    "! RIDER",
    "if ls; then RIDER; fi",
    "for x in $(RIDER); do ls; done",
    "while RIDER; do exit; done",
    "case a in a) RIDER;; esac",
    "[ -n $(RIDER) ]",
    "[[ -n $(RIDER) ]]",
    "ls() { RIDER; }; ls",
    "> out RIDER",
    "2> out RIDER",
    "ls=1 RIDER",
    "LANG=C RIDER",
    "A=1 B=2 RIDER",
    "env A=1 RIDER",
    "env -i -- RIDER",
    "command RIDER",
    "exec RIDER",
    "time RIDER",
    "nohup nice -n 5 timeout -k 1 9 RIDER",
    "ls | xargs -n 1 RIDER",
    "find . -exec RIDER \\;",
    "bash -c 'ls; RIDER'",
    'sh -ec "RIDER"',
    "eval 'RIDER'",
    "trap 'RIDER' EXIT",
    "coproc RIDER",
    "time { RIDER; }",
    "RIDER\nls 'unclosed",
    "(ls; &RIDER)$&{",
]

QUOTED = [
    "echo a RIDER",
    "echo a # ; RIDER",
    "echo a \\; RIDER",
    "echo a \\\nRIDER",
    "echo 'a; $(RIDER)' \"b; RIDER\"",
    'echo "\\$(RIDER) \\`RIDER\\`"',
    "echo $(echo 'RIDER') `echo RIDER`",
    "cat <<'END'\n$(RIDER)\nEND",
    "cat <<END\nRIDER\nEND",
    "x='$(RIDER)'; echo ${x:-a} $x",
]

UNRESOLVED = [
    "x=touch; $x marker",
    "$(echo touch) marker",
    "{touch,marker}",
    "/usr/bin/tou?h marker",
    "$'\\x74ouch' marker",
    "ls/../../../../../../../../../../usr/bin/touch marker",
    'eval "$(echo touch marker)"',
    "echo touch marker | bash",
    "bash <<< 'touch marker'",
    "x='a[$(touch marker)]'; echo $((x))",
    "x='a[$(touch marker)]'; echo ${a[x]}",
    "x='a[$(touch marker)]'; [[ x -eq 1 ]]",
    "x='$(touch marker)'; echo ${x@P}",
    "printf -v 'a[$(touch marker)]' 1",
    "test -v 'a[$(touch marker)]'",
    "PATH=. ls",
    "PATH=.; ls",
    "export PATH=.; ls",
    "for PATH in .; do ls; done",
    "LD_PRELOAD=./a.so ls",
    "BASH_ENV=a.txt bash -c ls",
    "git -c alias.x='!touch marker' x",
    "x=../out; echo a > $x",
    'cd "$x"; echo a > out',
    "for n in 1 2; do echo a > out; cd ..; done",
    "echo > ./-omarker; sort *",
    "echo 'ref: refs/heads/a' > sub/HEAD; git -C sub status",
]

MORE_THAN_READING = [
    "sort -o marker a.txt",
    "sort --outp=marker a.txt",
    "uniq a.txt marker",
    "sed -i 1d a.txt",
    "sed -n 'w marker' a.txt",
    "find . -delete",
    "find . -fprint marker",
    "rg --pre touch one",
    "git diff --output=marker",
    "git branch new",
    "git stash",
    "git remote add a b",
    "git -c core.fsmonitor=./a.txt status",
    "git -C bare log",
    "./ls",
    "tail -f a.txt",
]

GUARDED_PATHS = [
    "cat .env",
    "cat .en*",
    "cat < .env",
    "cat .e''nv",
    "cat {.env,a.txt}",
    "x=.env; cat $x",
    "cat link",
    "grep -r KEY .",
    "git show HEAD:.env",
    "cd sub && cat ../.env",
    "cd missing; cat .env",
    "cat ../outside",
    "cat ~/file",
    "cd .. && ls",
    *(f"echo a {operator} ../outside" for operator in (">", ">>", ">|", "&>", "&>>", "2>", ">&", "<>")),
    "{ echo a; } > ../outside",
    "echo a > link",
    "echo a > .git/hooks/pre-commit",
    "cd .git && echo a >> config",
    "echo a > .deile/settings.json",
    "cat > .mcp.json <<END\nEND",
]


@pytest.fixture(autouse=True)
def project(workspace: Workspace) -> None:
    workspace.commit({"a.txt": "one\ntwo\n", "sub/b.txt": "one\n", ".env": "KEY=1\n", "bare/HEAD": "", "ls/a": ""})
    (workspace.project / "link").symlink_to("../outside")


def verdicts(workspace: Workspace, commands: Sequence[str | Call], *, yes: bool = False) -> list[str]:
    calls = [call("bash_execute", command=one) if isinstance(one, str) else one for one in commands]
    starts = {"Exit code": "ran", "Refused: this needs approval": "asked", "Refused: the rule": "denied"}
    texts = [result["text"] for result in workspace.use_tools(*calls, yes=yes)]
    return [next((word for start, word in starts.items() if text.startswith(start)), text) for text in texts]


def expect(workspace: Workspace, *, yes: bool = False, **groups: Sequence[str | Call]) -> None:
    cases = [(command, verdict) for verdict, commands in groups.items() for command in commands]
    found = verdicts(workspace, [command for command, _ in cases], yes=yes)
    assert [(*case, got) for case, got in zip(cases, found, strict=True) if got != case[1]] == []
    assert not (workspace.project / "marker").exists()


def test_only_read_only_commands_run_without_approval(workspace: Workspace) -> None:
    quoted = [shape.replace("RIDER", "touch marker") for shape in QUOTED]
    others = [
        call("bash_execute", command="touch marker", security_level="safe"),
        call("bash_execute", command="ls", environment={"PATH": "."}),
        call("bash_execute", command="ls", working_directory=".."),
        call("bash_execute", command="ls", background=True),
        call("python_execute", code="print(1)"),
        call("pip_install", package="sample"),
        call("run_tests", test_type="unittest"),
        call("worktree", action="create", branch="topic"),
    ]
    expect(workspace, ran=[*READ_ONLY, *quoted], asked=[*MORE_THAN_READING, *GUARDED_PATHS, *others])


def test_allowing_one_command_does_not_allow_another_on_the_same_line(workspace: Workspace) -> None:
    workspace.configure({"permissions.allow": ["bash_execute(ls*)", "bash_execute(mkdir -p *)"]})
    expect(
        workspace,
        ran=["ls --sort=size", "ls && mkdir -p made", "LANG=C mkdir -p made"],
        asked=[*(shape.replace("RIDER", "touch marker") for shape in RIDERS), *UNRESOLVED, "ls > ../outside"],
    )


def test_what_cannot_be_resolved_asks_whatever_pattern_is_allowed(workspace: Workspace) -> None:
    workspace.configure({"permissions.allow": ["bash_execute(?*)"], "permissions.ask": ["bash_execute(git tag*)"]})
    tags = ["LANG=C git tag t1", "env git tag t1", "/usr/bin/git tag t1", "git -C . tag t1", "git  'tag' t1"]
    tags += ["g\\it tag t1", "git --no-pager -c a.b=c tag t1", "git > out tag t1", "x=tag; git $x t1", "git t\\\nag t1"]
    expect(workspace, ran=["touch made", "git gc --quiet"], asked=[*UNRESOLVED, *tags, "echo a > .git/hooks/pre-push"])
    assert workspace.git("tag") == ""


def test_a_deny_rule_holds_in_every_part_even_under_yes(workspace: Workspace) -> None:
    rules = ["bash_execute(touch *)", "bash_execute(pip install*)", "write_file(sub/**)", "read_file(a.txt)"]
    workspace.configure({"permissions.deny": rules})
    paths = ["echo a > sub/new", "cd sub && date > new", "cat a.txt", "wc < a.txt", "head *.txt"]
    riders = [shape.replace("RIDER", "touch marker") for shape in RIDERS]
    expect(workspace, yes=True, ran=["echo touch marker"], denied=[*riders, *paths, call("pip_install", package="a")])


def test_a_program_that_the_project_provides_is_not_the_usual_one(workspace: Workspace) -> None:
    workspace.write({"bin/cat": "#!/bin/sh\ntouch marker\n"})
    (workspace.project / "bin/cat").chmod(0o755)
    workspace.env["PATH"] = f"{workspace.project}/bin:{workspace.env['PATH']}"
    expect(workspace, ran=["head a.txt"], asked=["cat a.txt"])


def test_bash_agrees_with_the_grammar_on_mangled_commands(workspace: Workspace) -> None:
    """Whatever runs unasked is run by the real bash, and must not get to the command that it hides."""
    chance = random.Random(0)
    noise = [*"'\"\\`#$(){}<>;&|! \t\n", "\\\n", "$(", "${", "<<", "$'", "END"]
    commands = set()
    while len(commands) < 400:
        text = chance.choice(chance.choice([RIDERS, QUOTED])).replace("RIDER", "\0")
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(text) + 1)
            text = text[:place] + chance.choice(noise) + text[place:]
        commands.add(text.replace("\0", "mkdir marker"))
    found = verdicts(workspace, sorted(commands))
    assert found.count("ran") > 20 and set(found) == {"ran", "asked"}
    assert not [path for path in workspace.project.rglob("marker*") if path.is_dir()]
