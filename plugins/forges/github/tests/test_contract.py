from deile.testing.contracts import HostedForgeContract


class TestGitHub(HostedForgeContract):
    pass
