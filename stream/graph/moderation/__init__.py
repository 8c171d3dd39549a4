"""Which stored text may be quoted: hidden posts and authors, and the queues of checks that keep this current."""
