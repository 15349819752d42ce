"""The demo, and the made-up predictions that it runs on."""
