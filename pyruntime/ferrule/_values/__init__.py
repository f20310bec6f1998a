"""Arrays and what is done with them whatever the engine. Only `random_streams` needs torch."""
