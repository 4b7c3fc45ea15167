from deile.testing.contracts import HostedForgeContract


class TestGitLab(HostedForgeContract):
    pass
