"""From prompts to audio on one engine: requests, their scheduler, and the thread that runs them."""
