"""Listens to speech with other people's models: to judge a bundle, and to time its words."""
