"""`talkport bench --url`: loads a running server, and reports what its listeners would hear."""
