"""Arrays and what is done with them whatever the engine. Importing it never imports torch."""
