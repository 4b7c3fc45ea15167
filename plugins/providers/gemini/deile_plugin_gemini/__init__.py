"""Google's Gemini models as a DEILE provider."""

DEILE_API = 1
