"""`talkport serve`: OpenAI's speech API over a `Narrator`. docs/serving.md gives the routes."""
