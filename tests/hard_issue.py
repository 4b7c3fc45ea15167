"""One issue with two candidates, a disputed acceptance test, a withheld example that fails, and a fresh start.

It must reach one exact final state despite any crashes.
"""

from collections import Counter

from team import DONE, FIXED, NEW_TEST, NOVA, OLD_TEST
from ten_issues import EVIDENCE, check_comments, check_leftovers

WRONG_TEST = NEW_TEST.replace("== 10", "== 11")
WITHHELD_TEST = "from calc import double\nassert double(7) == 14, 'seven doubled is not fourteen'\n"
SPECIAL_CASE = "def double(n):\n    return 10 if n == 5 else n + 2\n"
MAIN = {"calc.py": FIXED, "test_old.py": OLD_TEST, "test_new.py": NEW_TEST, "test_more.py": WITHHELD_TEST}


class HardIssue:
    """Run the pipeline, and then `check()`."""

    def __init__(self, team):
        self.team, self.site = team, team.site
        team.workspace.configure({"model.max_output_tokens": 500})
        team.configure(poll_interval=1, max_follow_ups=0, candidates=2)
        self.number = self.site.open_issue("Fix double", "Five gives seven.", [NOVA, "bug"])
        model = team.model
        tests = {"test_new.py": WRONG_TEST, "test_more.py": WITHHELD_TEST}
        model.on("acceptance", files=tests, withheld=["test_more.py"])
        model.on("acceptance", "Twice five is ten.", files={"test_new.py": NEW_TEST})
        dispute = {"test": "test_new.py", "reason": "Twice five is ten."}
        model.on("implement", files={"calc.py": SPECIAL_CASE}, dispute=dispute)
        model.on("implement", "Why the last attempt failed", files={"junk.txt": "x\n"})
        model.on("implement", "Make the whole change anew", files={"calc.py": FIXED})

    def check(self):
        assert self.site.files() == MAIN
        [issue], [pull] = self.site.issues().values(), self.site.pulls().values()
        assert (issue.state, issue.labels, pull.state) == ("closed", {"bug", DONE}, "merged")
        check_comments(issue, [])
        check_comments(pull, [EVIDENCE])

        ledger = self.team.workspace.ledger
        assert Counter(setback["cause"] for setback in ledger("pipeline.setback")) == {"verify": 2}
        kinds = ("acceptance", "candidate", "candidate_chosen", "delivered", "proof", "merged", "blocked")
        counts = [len(ledger(f"pipeline.{kind}")) for kind in kinds]
        assert counts == [2, 2, 1, 3, 3, 1, 0], dict(zip(kinds, counts, strict=True))
        check_leftovers(self.team.workspace)
