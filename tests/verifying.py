"""Runs `deile verify` and reads its result."""


def verify(workspace, *options):
    ran = workspace.deile("verify", "--json", *options)
    assert ran.stdout, ran.stderr
    return ran


def counts(ran):
    return {outcome: count for outcome, count in ran.result["tests"].items() if count}


def evidence(ran):
    return "\n".join(f"{check['text']}\n{check['output']}" for check in ran.result["checks"])
