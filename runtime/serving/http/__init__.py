"""`talkport serve`: OpenAI's speech API over a `Model`. docs/serving.md gives the routes."""
