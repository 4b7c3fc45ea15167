from deile.testing.contracts import ForgeContract


class TestLocal(ForgeContract):
    pass
