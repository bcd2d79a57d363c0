"""Real servers, agents, engines and repositories for the end-to-end tests."""
