"""The wire protocols that the scripted server speaks. Each is as strict about a request as the real service."""
