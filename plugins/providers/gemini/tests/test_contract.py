from deile.testing.contracts import ProviderContract


class TestGemini(ProviderContract):
    model = "gemini:gemini-3.5-flash"
    # Calls arrive whole and parsed, every turn ends as STOP, and writing to the implicit cache is free.
    lacks = ("malformed", "no_indexes", "same_index", "wrong_finish", "cache_write")

    def environment(self, url):
        return {"GOOGLE_API_KEY": "google-key", "GOOGLE_GEMINI_BASE_URL": url}
