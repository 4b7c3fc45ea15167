"""Skills, sub-agents and plans in the REPL, driven through a terminal."""

import json
import threading

from deile.testing import Say, call


def test_a_skill_is_called_by_name_and_reloaded_when_it_is_edited(workspace, server, terminal):
    workspace.write({".deile/skills/ship.md": "---\ndescription: Send it out\n---\nShip it.", "a.py": ""})
    server.script(Say("", [call("read_file", file_path="a.py")]), Say("Shipped."), Say("Again."))
    (screen := terminal()).idle()
    screen.press("/shi")
    screen.until("Send it out")
    screen.type("p to Porto")
    screen.until("Shipped.")
    workspace.write({".deile/skills/ship.md": "Fly it."})
    screen.until("Reloaded the skill ship.")
    workspace.write({".deile/skills/other.md": "---\npriority: high\n---\nText"})
    screen.until("A skill was skipped.")
    screen.type("/ship")
    screen.until("Again.")

    assert "Ship it.\n\nto Porto" in server.requests[0].prompt
    assert "Fly it." in server.requests[2].prompt and '<skill name="python">' in server.requests[1].results[0]


def test_the_panel_shows_sub_agents_and_closing_it_stops_nothing(workspace, server, terminal):
    go = threading.Event()
    subtasks = [{"description": f"Study {name}", "prompt": name, "persona": "analyst"} for name in ("ants", "bees")]
    server.script(Say("", [call("dispatch_parallel_subagents", subtasks=subtasks)], when="Split"))
    for name in ("ants", "bees"):
        looks = [call("find_in_files", query=f"{name} {part}") for part in ("early", "late")]
        server.script(Say("", looks, when=name), Say("Studied.", when=name, before=lambda: go.wait(100)))
    server.script(Say("All done.", when="Split"))
    (screen := terminal()).idle()
    screen.type("Split it")
    shown = screen.wait(lambda shown: "Study ants: find_in_files ants late" in shown and "bees late" in shown)
    assert "early" not in shown
    screen.press("2")
    assert "ants early" not in screen.until("bees early")
    screen.press("\x1b")
    screen.wait(lambda shown: "Esc closes" not in shown)
    go.set()

    assert "[2] Study bees: done" in screen.until("All done.")


def test_a_plan_asks_at_a_risky_step_and_stops_when_told(workspace, server, terminal):
    step = {"id": 1, "task": "Make it", "paths": "a.txt", "check": "true", "risky": True}
    server.script(Say(f"```json\n{json.dumps({'steps': [step]})}\n```"))
    server.script(Say("", [call("write_file", file_path="a.txt", content="a")]), Say("Slowly now", fault="hang"))
    (screen := terminal()).idle()
    screen.type("/plan make a file")
    screen.until("to start the plan")
    screen.type("/run")
    screen.until("Run it?")
    screen.type("y")
    screen.until("+a")
    screen.type("/stop")
    screen.until("rolled back a.txt")

    assert not (workspace.project / "a.txt").exists()
