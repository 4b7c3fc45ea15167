from deile.testing.contracts import ProviderContract


class TestAnthropic(ProviderContract):
    model = "anthropic:claude-sonnet-4-6"

    def environment(self, url):
        return {"ANTHROPIC_API_KEY": "anthropic-key", "ANTHROPIC_BASE_URL": url}
